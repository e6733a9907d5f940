// A fiber that never has to wait holds the others back for a bounded number of turns.

#include <atomic>
#include <functional>
#include <thread>
#include <vector>

#include "support/behaviour.h"
#include "support/descriptors.h"
#include "support/scale.h"

namespace fiberio::test {
namespace {

// Each step of a hog lasts at least this long, which turns the runtime's limits in time into limits
// in steps. A slow machine only makes for fewer.
constexpr auto kStep = 25us;
constexpr int kStepsOfAPollPeriod = 100us / kStep;
constexpr int kBudget = 64;
constexpr int kStepsOfALongTurn = 1 + (1500us / kStep);
constexpr int kSpawnsPerStep = 64;

void compute_for(std::chrono::microseconds length) {
  for (const TimePoint end = now() + length; now() < end;) continue;
}

class FairnessTest : public Behaviour {
 protected:
  // Runs `hog` once per worker. It must call `going` at each step, and return when that is false.
  using Going = std::function<bool()>;
  void expect_progress_beside(int steps_per_turn, const std::function<void(const Going&)>& hog) {
    std::atomic<int> steps = 0;
    const auto steps_after = [&](const absl::Status& waited) {
      EXPECT_OK(waited);
      return steps.load();
    };
    const Pipe pipe;
    Event event;
    auto reader = runtime().spawn([&] { return steps_after(wait_readable(pipe.reader.get())); });
    auto waiter = runtime().spawn([&] { return steps_after(event.wait()); });
    settle();

    std::atomic<bool> stop = false;
    Semaphore warm(0);
    std::vector<Fiber<>> hogs(workers());
    for (Fiber<>& fiber : hogs) {
      fiber = runtime().spawn([&] {
        int own_steps = 0;
        hog([&] {
          compute_for(kStep);
          ++steps;
          if (++own_steps == 10) warm.release();
          return !stop;
        });
      });
    }
    for (int i = 0; i < workers(); ++i) EXPECT_OK(warm.acquire());

    pipe.put();
    event.set();
    auto newcomer = runtime().spawn([&] { return steps.load(); });
    auto pinned = runtime().spawn({.worker = 0}, [&] { return steps.load(); });
    const int start = steps;
    auto sleeper = runtime().spawn([&] {
      const int before = steps;
      return steps_after(this_fiber::sleep_for(kStep)) - before;
    });
    const std::vector<int> delays = {reader.join() - start, waiter.join() - start,
                                     newcomer.join() - start, pinned.join() - start,
                                     sleeper.join()};
    stop = true;
    join_all(hogs);
    // With several, the kernel may stop one worker while another takes any number of steps.
    if (workers() > 1) return;
    // Pinned fibers and the policy's take turns, so each of the five may wait for all the others.
    const int most = kStepsOfAPollPeriod + (6 * steps_per_turn);
    for (const int delay : delays) EXPECT_LE(delay, most) << ::testing::PrintToString(delays);
  }
};
INSTANTIATE_TEST_SUITE_P(, FairnessTest, ::testing::ValuesIn(configs({1, 2, 8})),
                         ::testing::PrintToStringParamName());

TEST_P(FairnessTest, AYieldLoopHoldsNobodyBack) {
  expect_progress_beside(1, [](const Going& going) {
    while (going()) this_fiber::yield();
  });
}

TEST_P(FairnessTest, APinnedYieldLoopHoldsNobodyBack) {
  expect_progress_beside(1, [](const Going& going) {
    spawn({.worker = this_fiber::worker()}, [&] {
      while (going()) this_fiber::yield();
    }).join();
  });
}

TEST_P(FairnessTest, PingPongHoldsNobodyBack) {
  expect_progress_beside(1, [](const Going& going) {
    Semaphore ping(0);
    Semaphore pong(0);
    const Fiber<> partner = spawn([&] {
      while (ping.acquire().ok()) pong.release();
    });
    while (going()) {
      ping.release();
      EXPECT_OK(pong.acquire());
    }
  });
}

TEST_P(FairnessTest, ASpawnAndJoinLoopHoldsNobodyBack) {
  expect_progress_beside(kStepsOfALongTurn, [](const Going& going) {
    while (going()) spawn([] {}).join();
  });
}

TEST_P(FairnessTest, AnAlwaysReadySocketHoldsNobodyBack) {
  expect_progress_beside(kBudget, [](const Going& going) {
    StreamPair pair = StreamPair::connect();
    EXPECT_OK(pair.client.shutdown_write());
    while (going()) EXPECT_OK(read_some(pair.server, 1));
  });
}

TEST_P(FairnessTest, AnAlwaysReadyDescriptorHoldsNobodyBack) {
  expect_progress_beside(kBudget, [](const Going& going) {
    const Pipe pipe;
    while (going()) EXPECT_OK(wait_writable(pipe.writer.get()));
  });
}

TEST_P(FairnessTest, AnEventThatIsSetHoldsNobodyBack) {
  expect_progress_beside(kBudget, [](const Going& going) {
    Event event;
    event.set();
    while (going()) EXPECT_OK(event.wait());
  });
}

TEST_P(FairnessTest, AnUncontendedSemaphoreHoldsNobodyBack) {
  expect_progress_beside(kBudget, [](const Going& going) {
    Semaphore semaphore(1);
    while (going() && semaphore.acquire().ok()) semaphore.release();
  });
}

TEST_P(FairnessTest, ALoopOfWaitsThatHaveTimedOutHoldsNobodyBack) {
  expect_progress_beside(1, [](const Going& going) {
    const Timeout timeout(0s);
    Event event;
    while (going()) EXPECT_TIMED_OUT(event.wait());
  });
}

TEST_P(FairnessTest, ASpawnLoopHoldsNobodyBack) {
  if (kSanitized && workers() > 2) GTEST_SKIP() << "the backlog of fibers takes seconds to run";
  expect_progress_beside(kStepsOfALongTurn, [](const Going& going) {
    while (going()) {
      for (int count = 0; count < kSpawnsPerStep; ++count) spawn([] {}).detach();
    }
  });
}

TEST_P(FairnessTest, ALoopOfAScopesSpawnsHoldsNobodyBack) {
  if (kSanitized && workers() > 2) GTEST_SKIP() << "the backlog of fibers takes seconds to run";
  expect_progress_beside(kStepsOfALongTurn, [](const Going& going) {
    EXPECT_OK(with_scope([&](Scope& scope) {
      while (going()) {
        for (int count = 0; count < kSpawnsPerStep; ++count) scope.spawn([] {});
      }
    }));
  });
}

TEST_P(FairnessTest, AComputationThatCallsMaybeYieldHoldsNobodyBack) {
  expect_progress_beside(kStepsOfAPollPeriod + 1, [](const Going& going) {
    while (going()) this_fiber::maybe_yield();
  });
}

TEST(SpawnTest, AThousandSpawnsNeverSwitchHoweverLongTheTurnHasBeen) {
  Runtime({.workers = 1}).run([] {
    for (int batch = 0; batch < 4; ++batch) {
      std::this_thread::sleep_for(2ms);
      bool any_has_run = false;
      std::vector<Fiber<>> fibers(1000);
      for (Fiber<>& fiber : fibers) fiber = spawn([&] { any_has_run = true; });
      EXPECT_FALSE(any_has_run);
    }
  });
}

TEST(MaybeYieldTest, MostCallsDoNotSwitchAndAPlainThreadMayCallIt) {
  constexpr std::uint64_t kCalls = 100'000;
  this_fiber::maybe_yield();
  Runtime runtime({.workers = 1});
  runtime.run([] {
    for (std::uint64_t call = 0; call < kCalls; ++call) this_fiber::maybe_yield();
  });
  EXPECT_LT(runtime.stats()[0].switches, kCalls / 2);
}

// How many long turns a fiber gets, after the one in which a descriptor became ready, before the
// reader runs.
int long_turns_before_a_read(RuntimeOptions options, int short_turns_before) {
  const Pipe pipe;
  return Runtime(std::move(options)).run([&] {
    std::atomic<bool> has_read = false;
    const Fiber<> reader = spawn([&] { has_read = wait_readable(pipe.reader.get()).ok(); });
    for (int turn = 0; turn <= short_turns_before; ++turn) this_fiber::yield();
    pipe.put();
    int turns = -1;
    for (; !has_read; ++turns) {
      std::this_thread::sleep_for(10ms);
      this_fiber::yield();
    }
    return turns;
  });
}

TEST(PollingTest, WhatAPollWakesRunsBeforeTheFiberThatHasYielded) {
  EXPECT_EQ(long_turns_before_a_read({.workers = 1}, 0), 0);
}

TEST(PollingTest, WhatTheMonitorWakesRunsBeforeTheFiberThatHasYielded) {
  const Pipe pipe;
  Runtime runtime({.workers = 2});
  bool has_read = false;
  const Fiber<> reader =
      runtime.spawn({.worker = 0}, [&] { has_read = wait_readable(pipe.reader.get()).ok(); });
  const auto keep_the_worker_and_yield = [&] {
    pipe.put();
    EXPECT_TRUE(eventually([&] { return runtime.stats()[0].events == 1; }));
    this_fiber::yield();
    EXPECT_TRUE(has_read);
  };
  settle();
  runtime.spawn({.worker = 0}, keep_the_worker_and_yield).join();
}

// Short turns have the worker look at the clock only at every 64th switch.
TEST(PollingTest, LongTurnsAfterManyShortOnesAreSoonNoticed) {
  for (int offset = 0; offset < 64; offset += 16) {
    EXPECT_LT(long_turns_before_a_read({.workers = 1}, scaled(100'000) + offset), 16);
    EXPECT_LE(
        long_turns_before_a_read({.workers = 1, .use_caller = true}, scaled(100'000) + offset), 2);
  }
}

}  // namespace
}  // namespace fiberio::test
