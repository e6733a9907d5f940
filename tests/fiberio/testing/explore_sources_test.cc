#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <fiberio/testing.h>

#include "support/behaviour.h"
#include "support/streams.h"

namespace fiberio::test {
namespace {

constexpr int kSourceSeeds = scaled(200);

TEST(ExploreSourcesTest, NoScheduleHidesAWatchsLastValue) {
  std::set<int> counts_of_changes;
  EXPECT_OK(fiberio::testing::explore(kSourceSeeds, [&] {
    Watch<int> watch(0);
    return with_scope([&](Scope& scope) {
      for (const bool in_select : {false, true}) {
        scope.spawn([&, in_select, reader = watch.subscribe()]() mutable {
          int changes = 0;
          int seen = 0;
          for (absl::Status status;; ++changes, seen = reader.get()) {
            const auto keep = [&](absl::Status result) { status = std::move(result); };
            in_select ? select(on_change(reader, keep)).IgnoreError()
                      : keep(reader.wait_for_change());
            if (!status.ok()) break;
          }
          EXPECT_EQ(seen, 3);
          counts_of_changes.insert(changes);
        });
      }
      for (const int value : {1, 2, 3}) EXPECT_OK(watch.set(value));
      watch.close();
    });
  }));
  EXPECT_GT(counts_of_changes.size(), 1);
}

TEST(ExploreSourcesTest, EveryScheduleAccountsForEachValueOfABroadcast) {
  std::set<std::uint64_t> counts_missed;
  EXPECT_OK(fiberio::testing::explore(kSourceSeeds, [&] {
    Broadcast<std::uint64_t> broadcast(2);
    return with_scope([&](Scope& scope) {
      for (const bool in_select : {false, true}) {
        scope.spawn([&, in_select, subscriber = broadcast.subscribe()]() mutable {
          std::uint64_t next = 0;
          for (absl::StatusOr<std::uint64_t> item;; next += item.ok() ? 1 : subscriber.missed()) {
            const auto keep = [&](absl::StatusOr<std::uint64_t> got) { item = std::move(got); };
            in_select ? select(on_receive(subscriber, keep)).IgnoreError()
                      : keep(subscriber.receive());
            if (absl::IsOutOfRange(item.status())) break;
            EXPECT_EQ(item.value_or(next), next);
          }
          EXPECT_EQ(next, 5);
          counts_missed.insert(subscriber.missed());
        });
      }
      for (std::uint64_t value = 0; value < 5; ++value) EXPECT_OK(broadcast.send(value));
      broadcast.close();
    });
  }));
  EXPECT_GT(counts_missed.size(), 2);
}

TEST(ExploreSourcesTest, ASelectOnMemoryStreamsAndAFiberMissesNothing) {
  EXPECT_OK(fiberio::testing::explore(kSourceSeeds, [] {
    auto first = MemoryStream::pair(2);
    auto second = MemoryStream::pair(2);
    Fiber<> writer = spawn([&] {
      for (MemoryStream* end : {&first.second, &second.second}) {
        EXPECT_OK(end->write_all("hello"));
        end->close();
      }
    });
    std::string text;
    bool has_ended = false;
    const auto read_from = [&](Stream& stream) {
      const std::string part = read_some(stream).value();
      text += part;
      has_ended = part.empty();
    };
    std::vector<AnyCase> cases;
    cases.emplace_back(on_readable(first.first, [&] { read_from(first.first); }));
    cases.emplace_back(on_readable(second.first, [&] { read_from(second.first); }));
    cases.emplace_back(on_finish(writer, [&] { has_ended = true; }));
    for (int left = 3; left > 0; left -= has_ended ? 1 : 0) {
      const std::size_t chosen = select(cases).value();
      if (has_ended) cases[chosen] = {};
    }
    EXPECT_EQ(text.size(), 10);
    return absl::OkStatus();
  }));
}

TEST(ExploreSourcesTest, ADeadlockNamesWhatTheSelectWaitsFor) {
  const absl::Status status = fiberio::testing::simulate(1, [] {
    auto ends = MemoryStream::pair();
    const Watch<int> watch(0);
    WatchReader<int> reader = watch.subscribe();
    return select(on_readable(ends.first), on_change(reader, [](const absl::Status&) {})).status();
  });
  EXPECT_CODE(status, kAborted);
  EXPECT_MENTIONS(status, "wait to read a Stream | wait for a Watch to change");
}

}  // namespace
}  // namespace fiberio::test
