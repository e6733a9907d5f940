#include <array>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "fiberio/sync/races.h"
#include "support/behaviour.h"
#include "support/descriptors.h"

namespace fiberio::test {
namespace {

FIBERIO_SUITE_WITH_WORKERS(AnyCaseTest, 1, 2);
FIBERIO_SUITE_WITH_WORKERS(OnFinishTest, 1, 2);

constexpr auto kDropResult = [](const auto& /*result*/) {};

TEST_P(AnyCaseTest, OneListHoldsEveryKindAndServesForManySelects) {
  runtime().run([] {
    Channel<int> channel(1);
    Event event;
    Event release;
    Fiber<> fiber = spawn([&] { EXPECT_OK(release.wait()); });
    const Pipe pipe;
    auto [near, far] = MemoryStream::pair();
    Watch<int> watch(0);
    WatchReader<int> reader = watch.subscribe();
    Broadcast<int> broadcast(1);
    Subscriber<int> subscriber = broadcast.subscribe();

    std::vector<AnyCase> cases;
    cases.emplace_back(on_receive(channel, [](auto item) { EXPECT_EQ(item.value(), 7); }));
    cases.emplace_back(on_event(event, [&] { event.reset(); }));
    cases.emplace_back(on_readable(pipe.reader.get(), [&] { EXPECT_TRUE(pipe.take()); }));
    cases.emplace_back(on_readable(near, [&] { EXPECT_OK(read_some(near)); }));
    cases.emplace_back(on_change(reader, [](const absl::Status& status) { EXPECT_OK(status); }));
    cases.emplace_back(on_receive(subscriber, [](auto item) { EXPECT_EQ(item.value(), 8); }));
    cases.emplace_back(on_finish(fiber));
    cases.emplace_back(on_timer(1h));

    const auto expect_chosen = [&](std::size_t position, const std::function<void()>& cause) {
      Fiber<> causing = spawn(cause);
      EXPECT_EQ(select(cases).value(), position);
      causing.join();
    };
    for (int round = 0; round < 3; ++round) {
      expect_chosen(0, [&] { EXPECT_OK(channel.send(7)); });
      expect_chosen(1, [&] { event.set(); });
      expect_chosen(2, [&] { pipe.put(); });
      expect_chosen(3, [&] { EXPECT_OK(far.write_all("x")); });
      expect_chosen(4, [&] { EXPECT_OK(watch.set(1)); });
      expect_chosen(5, [&] { EXPECT_OK(broadcast.send(8)); });
    }
    expect_chosen(6, [&] { release.set(); });
    cases[6] = {};
    cases.emplace_back(otherwise());
    EXPECT_EQ(select(cases).value(), 8);
  });
}

TEST_P(AnyCaseTest, AListWithNothingToWaitForIsAnError) {
  runtime().run([] {
    std::vector<AnyCase> cases;
    EXPECT_CODE(select(cases), kInvalidArgument);
    cases.emplace_back();
    cases.emplace_back(on_timer(0s).when(false));
    EXPECT_MENTIONS(select(cases).status(), "no cases");
  });
}

TEST(AnyCaseOnAThreadTest, OneOfTenThousandIsPerformed) {
  std::deque<Channel<int>> channels;
  std::vector<AnyCase> cases;
  int calls = 0;
  for (int index = 0; index < 10'000; ++index) {
    cases.emplace_back(on_receive(channels.emplace_back(0), [&calls, index](auto item) {
      EXPECT_EQ(item.value(), index);
      ++calls;
    }));
  }
  Runtime runtime({.workers = 1});
  for (const int index : {0, 9'999, 1'234}) {
    Fiber<> sender = runtime.spawn([&] { EXPECT_OK(channels[index].send(index)); });
    EXPECT_EQ(select(cases).value(), index);
    sender.join();
  }
  EXPECT_EQ(calls, 3);
}

// Each count has a mean of 1,000 and a standard deviation of 27.
TEST(AnyCaseOnAThreadTest, ReadyCasesOfEveryKindAreEquallyLikely) {
  Event event;
  event.set();
  auto [near, far] = MemoryStream::pair();
  far.close();
  std::vector<AnyCase> cases;
  cases.emplace_back(on_event(event));
  cases.emplace_back(on_readable(near));
  cases.emplace_back(on_event(event));
  cases.emplace_back(on_timer(TimePoint::min()));
  std::array<int, 4> counts = {};
  for (int round = 0; round < 4'000; ++round) ++counts.at(select(cases).value());
  for (const int count : counts) EXPECT_NEAR(count, 1'000, 250);
}

TEST_P(AnyCaseTest, TheSameChannelTwiceGivesOneItemAndNeverMeetsItself) {
  runtime().run([] {
    Channel<int> channel(0);
    const int offered = 1;
    int received = 0;
    std::vector<AnyCase> cases;
    for (int copy = 0; copy < 2; ++copy) {
      cases.emplace_back(on_receive(channel, [&](auto item) { received += item.value(); }));
    }
    Fiber<> sender = spawn([&] { EXPECT_OK(channel.send(5)); });
    EXPECT_OK(select(cases));
    sender.join();
    cases.emplace_back(on_send(channel, offered, kDropResult));
    const Timeout timeout(100us);
    EXPECT_TIMED_OUT(select(cases));
    EXPECT_EQ(received, 5);
  });
}

TEST(AnyCaseOnAThreadTest, OnSendSendsItsCopyOnce) {
  Channel<std::string> channel(2);
  const std::string text = "once";
  std::vector<AnyCase> cases;
  cases.emplace_back(on_send(channel, text, kDropResult));
  cases.emplace_back(otherwise());
  EXPECT_EQ(select(cases).value(), 0);
  EXPECT_EQ(select(cases).value(), 1);
  EXPECT_EQ(channel.try_receive().value(), text);
  EXPECT_EQ(channel.size(), 0);
}

TEST(AnyCaseOnAThreadTest, OnSendFromOffersOneVariableToManyChannels) {
  using Job = std::unique_ptr<int>;
  std::array<Channel<Job>, 2> queues = {Channel<Job>(1), Channel<Job>(1)};
  Job job;
  std::vector<AnyCase> cases;
  cases.reserve(queues.size());
  for (Channel<Job>& queue : queues) cases.emplace_back(on_send_from(queue, job, kDropResult));
  for (const int number : {1, 2}) {
    job = std::make_unique<int>(number);
    EXPECT_OK(select(cases));
    EXPECT_EQ(job, nullptr);
  }
  job = std::make_unique<int>(4);
  const Timeout timeout(100us);
  EXPECT_TIMED_OUT(select(cases));
  EXPECT_NE(job, nullptr);
  EXPECT_EQ(*queues[0].try_receive().value() + *queues[1].try_receive().value(), 3);
}

TEST_P(AnyCaseTest, AnInterruptedSelectLosesNothing) {
  runtime().run([] {
    std::deque<Channel<int>> channels;
    std::vector<AnyCase> cases;
    int received = 0;
    for (int index = 0; index < 12; ++index) {
      cases.emplace_back(
          on_receive(channels.emplace_back(1), [&](auto item) { received = *item; }));
    }
    for (int round = 1; round <= kRaces / 10; ++round) {
      Channel<int>& channel = channels[round % channels.size()];
      const absl::Status status = race(
          round, [&] { return select(cases).status(); }, [&] { EXPECT_OK(channel.send(round)); });
      EXPECT_EQ(status.ok() ? received : channel.try_receive().value(), round);
      EXPECT_EQ(channel.size(), 0);
    }
  });
}

TEST_P(OnFinishTest, ItIsReadyAtTheEndAndLeavesTheResultToJoin) {
  Event release;
  Fiber<int> slow = runtime().spawn([&] { return release.wait().ok() ? 1 : -1; });
  Fiber<int> quick = runtime().spawn([] { return 2; });
  int result = 0;
  EXPECT_EQ(select(on_finish(slow), on_finish(quick, [&] { result = quick.join(); })).value(), 1);
  EXPECT_EQ(result, 2);
  EXPECT_EQ(select(on_finish(quick), otherwise()).value(), 0);
  {
    const Timeout timeout(100us);
    EXPECT_TIMED_OUT(select(on_finish(slow)));
  }
  release.set();
  EXPECT_OK(select(on_finish(slow), on_finish(slow)));
  EXPECT_TRUE(slow.joinable());
  EXPECT_EQ(slow.join(), 1);
}

TEST_P(OnFinishTest, AnEndIsNeverMissed) {
  runtime().run([] {
    for (int round = 0; round < kRaces / 10; ++round) {
      Fiber<> fiber = spawn([round] { stagger(round); });
      Fiber<> empty;
      stagger(round / 8);
      EXPECT_EQ(select(on_finish(empty).when(false), on_finish(fiber)).value(), 1);
    }
  });
}

TEST(OnFinishDeathTest, AnEmptyFiberStopsTheProcess) {
  Fiber<> empty;
  EXPECT_DEATH(select(on_finish(empty)).IgnoreError(), "on_finish of a Fiber that is empty");
}

}  // namespace
}  // namespace fiberio::test
