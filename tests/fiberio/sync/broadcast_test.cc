#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "fiberio/sync/races.h"
#include "support/behaviour.h"

namespace fiberio::test {
namespace {

FIBERIO_SUITE_WITH_WORKERS(BroadcastTest, 1, 2);

TEST(BroadcastOnAThreadTest, EachSubscriberGetsWhatWasSentSinceItJoined) {
  Broadcast<std::string> broadcast(4);
  EXPECT_OK(broadcast.send("unheard"));
  Subscriber<std::string> early = broadcast.subscribe();
  EXPECT_CODE(early.try_receive(), kUnavailable);
  EXPECT_OK(broadcast.send("a"));
  Subscriber<std::string> late = broadcast.subscribe();
  Subscriber<std::string> copy = early;
  EXPECT_OK(broadcast.send("b"));
  EXPECT_EQ(early.receive().value(), "a");
  EXPECT_EQ(early.receive().value(), "b");
  EXPECT_EQ(late.try_receive().value(), "b");
  EXPECT_EQ(copy.receive().value(), "a");
  const Timeout timeout(100us);
  EXPECT_TIMED_OUT(early.receive());
}

TEST(BroadcastOnAThreadTest, ASlowSubscriberIsToldHowManyItMissedAndGoesOnFromTheOldest) {
  auto broadcast = std::make_unique<Broadcast<int>>(3);
  Subscriber<int> subscriber = broadcast->subscribe();
  for (int value = 0; value < 10; ++value) EXPECT_OK(broadcast->send(value));
  broadcast.reset();
  const absl::Status lag = subscriber.receive().status();
  EXPECT_CODE(lag, kDataLoss);
  EXPECT_MENTIONS(lag, "missed 7");
  EXPECT_EQ(subscriber.missed(), 7);
  for (const int value : {7, 8, 9}) EXPECT_EQ(subscriber.receive().value(), value);
  EXPECT_CODE(subscriber.receive(), kOutOfRange);
  EXPECT_CODE(subscriber.try_receive(), kOutOfRange);
}

TEST(BroadcastOnAThreadTest, ASubscriberThatStaysBehindStillGetsAValueAfterEachLoss) {
  Broadcast<std::string> broadcast(1);
  Subscriber<std::string> subscriber = broadcast.subscribe();
  for (const char* text : {"missed", "kept"}) EXPECT_OK(broadcast.send(text));
  EXPECT_CODE(subscriber.receive(), kDataLoss);
  for (const char* text : {"missed too", "last"}) EXPECT_OK(broadcast.send(text));
  EXPECT_OK(select(on_receive(subscriber, [](auto text) { EXPECT_EQ(text.value(), "kept"); })));
  EXPECT_CODE(subscriber.try_receive(), kDataLoss);
  EXPECT_EQ(subscriber.missed(), 1);
  EXPECT_EQ(subscriber.receive().value(), "last");
}

TEST(BroadcastOnAThreadTest, ASendAfterTheCloseLeavesTheValueWithTheCaller) {
  Broadcast<std::shared_ptr<int>> broadcast(1);
  broadcast.close();
  auto value = std::make_shared<int>();
  EXPECT_CODE(broadcast.send(std::move(value)), kFailedPrecondition);
  EXPECT_NE(value, nullptr);  // NOLINT(bugprone-use-after-move)
}

TEST(BroadcastOnAThreadTest, ABadCapacityIsRefused) {
  for (const int capacity : {0, -1}) {
    EXPECT_MENTIONS(
        what_is_thrown<std::invalid_argument>([=] { Broadcast<int>(capacity).close(); }),
        "capacity");
  }
}

// Calls a function whenever it is copied or destroyed.
struct Meddler {
  explicit Meddler(const std::function<void()>& call) : meddle(&call) {}
  Meddler(const Meddler& other) : meddle(other.meddle) { (*meddle)(); }
  Meddler& operator=(const Meddler&) = default;
  ~Meddler() { (*meddle)(); }

  const std::function<void()>* meddle;
};

// Under the lock, is_closed would spin for ever.
TEST(BroadcastOnAThreadTest, AValueIsNeverCopiedOrDestroyedUnderTheLock) {
  std::function<void()> meddle;
  Broadcast<Meddler> broadcast(1);
  Watch<std::optional<Meddler>> watch(std::nullopt);
  int calls = 0;
  meddle = [&] { calls += broadcast.is_closed() || watch.is_closed() ? 0 : 1; };
  Subscriber<Meddler> subscriber = broadcast.subscribe();
  WatchReader<std::optional<Meddler>> reader = watch.subscribe();
  for (int round = 0; round < 3; ++round) {
    EXPECT_OK(broadcast.send(Meddler(meddle)));
    EXPECT_OK(subscriber.receive());
    EXPECT_OK(broadcast.send(Meddler(meddle)));
    EXPECT_OK(select(on_receive(subscriber, [](const auto& item) { EXPECT_OK(item); })));
    EXPECT_OK(watch.set(Meddler(meddle)));
    EXPECT_OK(select(on_change(reader, [](const absl::Status& status) { EXPECT_OK(status); })));
    EXPECT_OK(watch.set(Meddler(meddle)));
  }
  EXPECT_GT(calls, 0);
  meddle = [] {};
}

TEST(BroadcastOnAThreadTest, AValueWhoseCopyThrowsIsStillTheNext) {
  bool should_throw = false;
  const std::function<void()> meddle = [&] {
    if (std::exchange(should_throw, false)) throw std::runtime_error("no copy");
  };
  Broadcast<Meddler> broadcast(1);
  Subscriber<Meddler> subscriber = broadcast.subscribe();
  EXPECT_OK(broadcast.send(Meddler(meddle)));
  should_throw = true;
  EXPECT_THROW(subscriber.receive().IgnoreError(), std::runtime_error);
  EXPECT_OK(subscriber.try_receive());
}

TEST_P(BroadcastTest, EveryValueIsEitherReceivedInOrderOrCountedAsMissed) {
  constexpr std::uint64_t kCount = kRaces / 2;
  Broadcast<std::string> broadcast(4);
  const Subscriber<std::string> start = broadcast.subscribe();
  run_mixed_parties(runtime(), [&](int party) {
    if (party == 1) {
      for (std::uint64_t value = 0; value < kCount; ++value) {
        EXPECT_OK(broadcast.send(std::to_string(value)));
        stagger(static_cast<int>(value % 7));
      }
      return broadcast.close();
    }
    Subscriber<std::string> subscriber = start;
    std::uint64_t next = 0;
    for (auto item = subscriber.receive(); !absl::IsOutOfRange(item.status());
         item = subscriber.receive()) {
      if (item.ok()) {
        EXPECT_EQ(*item, std::to_string(next));
      }
      next += item.ok() ? 1 : subscriber.missed();
    }
    EXPECT_EQ(next, kCount);
  });
}

TEST_P(BroadcastTest, AnInterruptedReceiveConsumesNothing) {
  runtime().run([] {
    Broadcast<int> broadcast(1);
    Subscriber<int> subscriber = broadcast.subscribe();
    absl::StatusOr<int> item;
    const auto receive = [&](bool in_select) {
      if (!in_select) return (item = subscriber.receive()).status();
      return select(on_receive(subscriber, [&](auto got) { item = std::move(got); })).status();
    };
    for (int round = 0; round < kRaces / 10; ++round) {
      const absl::Status status = race(
          round, [&] { return receive(round % 2 == 0); },
          [&] { EXPECT_OK(broadcast.send(round)); });
      EXPECT_EQ((status.ok() ? item : subscriber.try_receive()).value(), round);
    }
  });
}

}  // namespace
}  // namespace fiberio::test
