#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "fiberio/sync/races.h"
#include "support/behaviour.h"

namespace fiberio::test {
namespace {

FIBERIO_SUITE_WITH_WORKERS(WatchTest, 1, 2);

TEST(WatchOnAThreadTest, EachReaderRemembersWhatItHasSeen) {
  Watch<std::string> watch("a");
  WatchReader<std::string> reader = watch.subscribe();
  EXPECT_FALSE(reader.has_changed());
  const std::string& first = reader.get();
  EXPECT_OK(watch.set("b"));
  EXPECT_OK(watch.set("c"));
  EXPECT_EQ(first, "a");
  EXPECT_EQ(*watch.get(), "c");

  WatchReader<std::string> copy = reader;
  EXPECT_OK(reader.wait_for_change());
  EXPECT_FALSE(reader.has_changed());
  EXPECT_EQ(reader.get(), "c");
  EXPECT_TRUE(copy.has_changed());
  EXPECT_EQ(copy.get(), "c");
  const Timeout timeout(100us);
  EXPECT_TIMED_OUT(copy.wait_for_change());
}

TEST(WatchOnAThreadTest, AnInterruptionComesBeforeAChangeThatIsReady) {
  Watch<int> watch(0);
  WatchReader<int> reader = watch.subscribe();
  EXPECT_OK(watch.set(1));
  const Timeout timeout(0s);
  EXPECT_TIMED_OUT(reader.wait_for_change());
  EXPECT_TRUE(reader.has_changed());
}

TEST(WatchOnAThreadTest, TheLastValueComesBeforeTheClose) {
  std::optional<Watch<std::unique_ptr<int>>> watch(std::make_unique<int>(1));
  WatchReader<std::unique_ptr<int>> reader = watch->subscribe();
  EXPECT_OK(watch->set(std::make_unique<int>(2)));
  watch->close();
  EXPECT_TRUE(watch->is_closed());
  EXPECT_CODE(watch->set(nullptr), kFailedPrecondition);
  EXPECT_EQ(*watch->subscribe().get(), 2);
  watch.reset();
  EXPECT_OK(reader.wait_for_change());
  EXPECT_CODE(reader.wait_for_change(), kOutOfRange);
  EXPECT_OK(
      select(on_change(reader, [](const absl::Status& end) { EXPECT_CODE(end, kOutOfRange); })));
  EXPECT_EQ(*reader.get(), 2);
}

TEST(WatchOnAThreadTest, AFormerValueGoesWhenItsLastReaderMovesOn) {
  Watch<std::shared_ptr<int>> watch(std::make_shared<int>());
  const std::weak_ptr<int> former = *watch.get();
  WatchReader<std::shared_ptr<int>> reader = watch.subscribe();
  EXPECT_OK(watch.set(nullptr));
  EXPECT_FALSE(former.expired());
  EXPECT_EQ(reader.get(), nullptr);
  EXPECT_TRUE(former.expired());
}

TEST_P(WatchTest, ReadersNeverGoBackAndAllSeeTheLastValue) {
  constexpr int kLast = kRaces / 5;
  auto watch = std::make_unique<Watch<int>>(0);
  const WatchReader<int> start = watch->subscribe();
  run_mixed_parties(runtime(), [&](int party) {
    if (party == 1) {
      for (int value = 1; value <= kLast; ++value) {
        EXPECT_OK(watch->set(value));
        stagger(value % 7);
      }
      return watch.reset();
    }
    WatchReader<int> reader = start;
    int seen = 0;
    while (reader.wait_for_change().ok()) {
      const int former = std::exchange(seen, reader.get());
      EXPECT_GT(seen, former);
    }
    EXPECT_EQ(seen, kLast);
  });
}

TEST_P(WatchTest, AnInterruptedWaitLeavesTheChangeUnseen) {
  runtime().run([] {
    Watch<int> watch(0);
    WatchReader<int> reader = watch.subscribe();
    const auto wait = [&](bool in_select) {
      if (!in_select) return reader.wait_for_change();
      return select(on_change(reader, [](const absl::Status& each) { EXPECT_OK(each); })).status();
    };
    for (int round = 0; round < kRaces / 10; ++round) {
      const absl::Status status =
          race(round, [&] { return wait(round % 2 == 0); }, [&] { EXPECT_OK(watch.set(round)); });
      EXPECT_EQ(reader.has_changed(), !status.ok());
      EXPECT_EQ(reader.get(), round);
    }
  });
}

}  // namespace
}  // namespace fiberio::test
