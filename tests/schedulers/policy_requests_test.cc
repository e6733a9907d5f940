// What a policy can ask of the runtime, beyond keeping queues.

#include <poll.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <numeric>
#include <thread>
#include <vector>

#include "support/behaviour.h"
#include "support/gate.h"

namespace fiberio::test {
namespace {

class OneQueue : public Policy {
 public:
  void start(Workers /*workers*/) override {}
  int enqueue(Runnable& fiber, Wakeup /*wakeup*/) override {
    ++enqueues;
    queue_.push(fiber);
    return kAnyWorker;
  }
  Runnable* dequeue(int /*worker*/) override { return queue_.pop(); }
  bool withdraw(Runnable& fiber, int /*worker*/) override { return SharedQueue::withdraw(fiber); }

  std::atomic<int> enqueues = 0;

 private:
  SharedQueue queue_;
};

class TurnLog final : public OneQueue {
 public:
  TurnLog(std::vector<Turn>& turns, bool asks) : turns_(turns), asks_(asks) {}
  [[nodiscard]] bool times_turns() const override { return asks_; }
  void on_turn_end(const Turn& turn, int /*worker*/) override { turns_.push_back(turn); }

 private:
  std::vector<Turn>& turns_;
  bool asks_;
};

// The fiber's turns end in a yield, a wait, a join that lends the turn, and its end.
std::vector<Turn> turns_of_a_fiber(bool asks) {
  std::vector<Turn> turns;
  Runtime runtime(
      {.workers = 1, .policy = std::make_unique<TurnLog>(turns, asks), .use_caller = true});
  const auto body = [] {
    std::this_thread::sleep_for(2ms);
    this_fiber::set_group(2);
    this_fiber::yield();
    EXPECT_OK(this_fiber::sleep_for(20ms));
    spawn({.group = 3}, [] { std::this_thread::sleep_for(3ms); }).join();
  };
  runtime.spawn({.priority = 5, .group = 1}, body).join();
  return turns;
}

TEST(TurnTest, APolicyThatAsksHearsOfEachTurnHoweverItEnds) {
  const TimePoint start = now();
  const std::vector<Turn> turns = turns_of_a_fiber(true);
  std::vector<std::pair<int, bool>> seen;
  TimePoint last_end = start;
  for (const Turn& turn : turns) {
    seen.emplace_back(turn.group, turn.fiber != nullptr);
    EXPECT_EQ(turn.priority, 5);
    EXPECT_GE(turn.end - turn.length, std::exchange(last_end, turn.end));
  }
  const std::vector<std::pair<int, bool>> expected = {
      {1, true}, {2, true}, {2, true}, {3, false}, {2, false}};
  ASSERT_EQ(seen, expected);
  EXPECT_GE(turns[0].length, 2ms);
  EXPECT_GE(turns[3].length, 3ms);
  // The sleep, which began in the second turn, is in no turn after that.
  EXPECT_GE(turns[2].end - turns[2].length, turns[1].end - turns[1].length + 20ms);
}

TEST(TurnTest, APolicyThatDoesNotAskHearsOfNone) { EXPECT_TRUE(turns_of_a_fiber(false).empty()); }

// Lets one fiber through in each period.
class Throttle final : public OneQueue {
 public:
  static constexpr auto kPeriod = 5ms;

  Runnable* dequeue(int worker) override {
    const std::scoped_lock lock(mutex_);
    ++dequeues;
    if (now() < release_) return nullptr;
    Runnable* fiber = OneQueue::dequeue(worker);
    if (fiber == nullptr) return nullptr;
    release_ = now() + kPeriod;
    ++released_;
    return fiber;
  }
  TimePoint next_release(int /*worker*/) override {
    const std::scoped_lock lock(mutex_);
    return enqueues > released_ ? release_ : TimePoint::max();
  }

  std::atomic<int> dequeues = 0;

 private:
  std::mutex mutex_;
  TimePoint release_;
  int released_ = 0;
};

TEST(ThrottleTest, WorkersSleepUntilTheNextRelease) {
  constexpr int kYields = 10;
  for (const auto& [workers, use_caller] : {std::pair(1, false), {1, true}, {3, false}}) {
    auto* policy = new Throttle;
    Runtime runtime(
        {.workers = workers, .policy = std::unique_ptr<Policy>(policy), .use_caller = use_caller});
    const TimePoint start = now();
    runtime.run([] {
      for (int yield = 0; yield < kYields; ++yield) this_fiber::yield();
    });
    EXPECT_GE(now() - start, kYields * Throttle::kPeriod);
    EXPECT_LT(policy->dequeues, 100'000) << "a worker spins";
  }
}

TEST(ThrottleTest, AForeignLoopIsWokenForARelease) {
  Runtime runtime({.workers = 1, .policy = std::make_unique<Throttle>(), .use_caller = true});
  bool is_done = false;
  const Fiber<> fiber = runtime.spawn([&] {
    this_fiber::yield();
    this_fiber::yield();
    is_done = true;
  });
  while (!is_done) {
    pollfd polled = {.fd = runtime.poll_fd(), .events = POLLIN, .revents = 0};
    ASSERT_EQ(poll(&polled, 1, -1), 1);
    runtime.poll_once();
  }
}

class SeesPinned final : public OneQueue {
 public:
  [[nodiscard]] bool sees_pinned() const override { return true; }
};

TEST(PinnedTest, APolicyThatSeesPinnedFibersStillCannotMoveThem) {
  constexpr int kFibers = 8;
  constexpr int kYields = scaled(500);
  auto* policy = new SeesPinned;
  Runtime runtime({.workers = 4, .policy = std::unique_ptr<Policy>(policy)});
  std::vector<Fiber<>> fibers(kFibers);
  for (int index = 0; index < kFibers; ++index) {
    fibers[index] = runtime.spawn({.worker = index % 4}, [worker = index % 4] {
      for (int yield = 0; yield < kYields; ++yield) {
        ASSERT_EQ(this_fiber::worker(), worker);
        this_fiber::yield();
      }
    });
  }
  join_all(fibers);
  EXPECT_EQ(policy->enqueues, kFibers * (kYields + 1));
  runtime.run([] {
    for (const int worker : {2, 0, 3}) {
      EXPECT_OK(this_fiber::move_to(worker));
      EXPECT_EQ(this_fiber::worker(), worker);
    }
  });
}

// It always names the worker whose queue it has used.
class NamesTheWaker final : public Policy {
 public:
  void start(Workers all) override { workers = all; }
  int enqueue(Runnable& fiber, Wakeup wakeup) override {
    const int worker = std::max<int>(wakeup.waker, 0);
    queues_[worker].push(fiber);
    return worker;
  }
  Runnable* dequeue(int worker) override { return queues_[worker].pop(); }
  Runnable* steal(int worker) override { return queues_[1 - worker].pop(); }

  Workers workers;

 private:
  std::array<SharedQueue, 2> queues_;
};

TEST(StealingTest, APolicyThatNamesTheWakersOwnWorkerStillGetsAThiefWoken) {
  auto* policy = new NamesTheWaker;
  Runtime runtime({.workers = 2, .policy = std::unique_ptr<Policy>(policy)});
  Event event;
  Gate has_run;
  const Fiber<> sleeper = runtime.spawn([&] {
    EXPECT_OK(event.wait());
    has_run.open();
  });
  const auto wake_and_keep_the_worker = [&] {
    // Getting stuck wakes a thief too, so that has to be over.
    EXPECT_TRUE(eventually([&] { return policy->workers.is_stuck(0); }));
    settle();
    event.set();
    has_run.block_until_open();
  };
  settle();
  runtime.spawn({.worker = 0}, wake_and_keep_the_worker).join();
}

std::uint64_t total(const DelayHistogram& delays, std::size_t from_bucket = 0) {
  return std::reduce(delays.counts.begin() + from_bucket, delays.counts.end());
}

TEST(ReadyDelayTest, AFiberThatWaitsForItsTurnIsCountedByHowLong) {
  constexpr std::size_t kOver10Ms = 9;
  static_assert(DelayHistogram::kBounds[kOver10Ms - 1] == 10ms);
  Runtime runtime({.workers = 1});
  Fiber<> late;
  {
    const StuckWorker stuck(runtime, 0);
    late = runtime.spawn([] {});
    std::this_thread::sleep_for(11ms);
  }
  late.join();
  const DelayHistogram delays = runtime.stats()[0].ready_delay;
  EXPECT_EQ(total(delays), 2U);
  EXPECT_GE(total(delays, kOver10Ms), 1U);
  EXPECT_GE(delays.sum, 11ms);
}

TEST(ReadyDelayTest, TheSamplesStandForNearlyEveryWakeup) {
  constexpr std::uint64_t kYields = 100'000;
  constexpr std::uint64_t kLongestGap = 4095;
  Runtime runtime({.workers = 1});
  runtime.run([] {
    for (std::uint64_t yield = 0; yield < kYields; ++yield) this_fiber::yield();
  });
  const std::uint64_t counted = total(runtime.stats()[0].ready_delay);
  EXPECT_LE(counted, kYields + 1);
  EXPECT_GE(counted, kYields - kLongestGap);
}

}  // namespace
}  // namespace fiberio::test
