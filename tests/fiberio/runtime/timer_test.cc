#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <memory>
#include <stdexcept>
#include <system_error>
#include <thread>
#include <vector>

#include "support/behaviour.h"
#include "support/descriptors.h"
#include "support/gate.h"
#include "support/refuse_syscall.h"

namespace fiberio::test {
namespace {

FIBERIO_BEHAVIOUR_SUITE(TimerTest);

// Returns once every worker has dealt with the timers that are due within `delay` from now.
void outlast(Runtime& runtime, Duration delay) {
  const TimePoint time = delay.after(now());
  for (int worker = 0; worker < runtime.workers(); ++worker) {
    EXPECT_OK(
        runtime.spawn({.worker = worker}, [time] { return this_fiber::sleep_until(time); }).join());
  }
  settle();
}

TEST_P(TimerTest, EachCallbackRunsOnceAndNeverEarlyAsAFiberOfTheNamedRuntime) {
  Runtime& named = runtime();
  Runtime other({.workers = 1});
  std::array<int, 100> calls = {};
  other.run([&] {
    for (int i = 0; i < std::ssize(calls); ++i) {
      const auto delay = (i - 5) * 37us;
      call_after(named, delay, [&, i, due = now() + delay] {
        EXPECT_GE(now(), due);
        EXPECT_EQ(&Runtime::current(), &named);
        EXPECT_OK(this_fiber::sleep_for(1us));
        ++calls[i];
      }).detach();
    }
  });
  EXPECT_OK(named.drain());
  EXPECT_EQ(std::ranges::count(calls, 1), std::ssize(calls));
}

TEST_P(TimerTest, OnlyAPendingOneShotTimerHoldsUpDrain) {
  const auto never = [] { ADD_FAILURE(); };
  const Timer recurring = call_every(runtime(), 1h, never);
  Timer cancelled = call_after(runtime(), std::chrono::hours::max(), never);
  Timer destroyed = call_after(runtime(), 1h, never);
  EXPECT_TRUE(cancelled.cancel());
  EXPECT_FALSE(cancelled.cancel());
  {
    const Timeout timeout(1ms);
    EXPECT_TIMED_OUT(runtime().drain());
  }
  destroyed = {};
  EXPECT_OK(runtime().drain());
}

TEST_P(TimerTest, ResetMovesATimerAndRevivesOneThatHasFiredOrBeenCancelled) {
  TimePoint fired = {};
  int calls = 0;
  Timer timer = call_after(runtime(), 1h, [&] {
    fired = now();
    ++calls;
  });
  for (int round = 1; round <= 3; ++round) {
    if (round == 3) {
      timer.reset(1h);
      EXPECT_TRUE(timer.cancel());
    }
    const TimePoint start = now();
    timer.reset(500us);
    EXPECT_OK(runtime().drain());
    EXPECT_GE(fired, start + 500us);
    EXPECT_EQ(calls, round);
    EXPECT_FALSE(timer.cancel());
  }
}

TEST_P(TimerTest, RefreshReturnsToTheOriginalDelay) {
  std::atomic<int> calls = 0;
  Timer distant = call_after(runtime(), 1h, [&] { ++calls; });
  distant.reset(0s);
  EXPECT_OK(runtime().drain());
  distant.refresh();
  outlast(runtime(), 1ms);
  EXPECT_EQ(calls, 1);
  EXPECT_TRUE(distant.cancel());

  TimePoint fired = {};
  Timer near = call_after(runtime(), 1ms, [&] { fired = now(); });
  EXPECT_OK(runtime().drain());
  near.reset(1h);
  const TimePoint start = now();
  near.refresh();
  EXPECT_OK(runtime().drain());
  EXPECT_GE(fired, start + 1ms);
}

TEST_P(TimerTest, ResetGivesARecurringTimerANewPeriod) {
  Semaphore ticks(0);
  Timer timer = call_every(runtime(), 1h, [&] { ticks.release(); });
  const TimePoint start = now();
  timer.reset(300us);
  for (int i = 0; i < 3; ++i) EXPECT_OK(ticks.acquire());
  EXPECT_GE(now(), start + 900us);
  EXPECT_TRUE(timer.cancel());
}

TEST_P(TimerTest, ACancelThatRacesWithTheDeadlineSaysWhetherItWon) {
  constexpr int kCount = scaled(2000);
  std::vector<int> calls(kCount);
  std::vector<int> expected(kCount);
  std::vector<Timer> timers;
  for (int i = 0; i < kCount; ++i) {
    timers.push_back(call_after(runtime(), i % 20 * 1us, [&, i] { ++calls[i]; }));
    for (const TimePoint end = now() + (i % 7 * 4us); now() < end;) continue;
    expected[i] = timers[i].cancel() ? 0 : 1;
  }
  EXPECT_OK(runtime().drain());
  EXPECT_EQ(calls, expected);
}

TEST_P(TimerTest, ASlowRecurringCallbackNeverOverlapsItselfAndSkipsTheTicksItMissed) {
  constexpr auto kPeriod = 300us;
  std::atomic<int> inside = 0;
  int calls = 0;
  TimePoint resumed = {};
  Event done;
  const Timer timer = call_every(runtime(), kPeriod, [&] {
    EXPECT_EQ(++inside, 1);
    if (++calls == 1) {
      EXPECT_OK(this_fiber::sleep_for(10 * kPeriod));
      resumed = now();
    } else {
      EXPECT_GE(now(), resumed + ((calls - 2) * kPeriod)) << "call " << calls;
    }
    if (calls == 8) done.set();
    --inside;
  });
  EXPECT_OK(done.wait());
}

// A timer that drifted would count a whole period from the end of a call, and so could never start
// sooner than that, however idle the machine. A busy machine only makes this take more ticks.
TEST(TimerGridTest, ARecurringTimerKeepsToMultiplesOfItsPeriodHoweverLongItsCallsTake) {
  constexpr auto kPeriod = 10ms;
  Runtime runtime({.workers = 2});
  TimePoint ended = {};
  int calls = 0;
  Event caught_up;
  const TimePoint start = now();
  const Timer timer = call_every(runtime, kPeriod, [&] {
    EXPECT_GE(now(), start + (++calls * kPeriod));
    if (now() < ended + kPeriod) caught_up.set();
    EXPECT_OK(this_fiber::sleep_for(kPeriod * 7 / 4));
    ended = now();
  });
  const Timeout timeout(30s);
  EXPECT_OK(caught_up.wait());
}

TEST(TimerGridTest, TicksThatPassWhileTheWorkerIsStuckAreSkipped) {
  Runtime runtime({.workers = 1});
  Semaphore ticks(0);
  Timer timer;
  TimePoint resumed = {};
  {
    const StuckWorker stuck(runtime, 0);
    timer = call_every(runtime, 1ms, [&] { ticks.release(); });
    EXPECT_OK(this_fiber::sleep_for(10ms));
    resumed = now();
  }
  for (int i = 0; i < 6; ++i) EXPECT_OK(ticks.acquire());
  EXPECT_GE(now(), resumed + 4ms);
}

TEST_P(TimerTest, ACallbackMayCancelDestroyOrResetItsOwnTimer) {
  std::array<Timer, 3> timers;
  std::array<std::atomic<int>, 3> calls = {};
  const auto token = std::make_shared<int>(7);
  WaitGroup ended(3);
  timers[0] = call_every(runtime(), 1h, [&] {
    ++calls[0];
    EXPECT_TRUE(timers[0].cancel());
    ended.done();
  });
  timers[1] = call_every(runtime(), 1h, [&, token] {
    ++calls[1];
    timers[1] = {};
    EXPECT_EQ(token.use_count(), 2);
    ended.done();
  });
  timers[2] = call_after(runtime(), 1h, [&] {
    EXPECT_FALSE(timers[2].cancel());
    ++calls[2] < 3 ? timers[2].reset(0s) : ended.done();
  });
  for (Timer& timer : timers) timer.reset(100us);
  EXPECT_OK(ended.wait());
  outlast(runtime(), 500us);
  EXPECT_EQ(calls[0], 1);
  EXPECT_EQ(calls[1], 1);
  EXPECT_EQ(calls[2], 3);
  EXPECT_EQ(token.use_count(), 1);
}

TEST_P(TimerTest, DestructionWaitsForARunningCallbackAndCancelDoesNot) {
  Event started;
  Event go;
  std::atomic<int> finished = 0;
  std::atomic<bool> destroyed = false;
  Timer timer = call_every(runtime(), 100us, [&] {
    started.set();
    EXPECT_OK(go.wait());
    ++finished;
  });
  EXPECT_OK(started.wait());
  EXPECT_TRUE(timer.cancel());
  timer.refresh();
  std::jthread destroyer([&] {
    timer = {};
    destroyed = true;
  });
  settle();
  EXPECT_FALSE(destroyed);
  go.set();
  destroyer.join();
  outlast(runtime(), 500us);
  EXPECT_EQ(finished, 1);
}

TEST_P(TimerTest, AConditionalTimerIsNotCalledOnceItsOwnerHasGone) {
  auto owner = std::make_shared<int>();
  const auto never = [] { ADD_FAILURE(); };
  std::array timers = {call_after(runtime(), 1h, owner, never),
                       call_every(runtime(), 1h, owner, never)};
  owner.reset();
  for (Timer& timer : timers) timer.reset(100us);
  EXPECT_OK(runtime().drain());
  outlast(runtime(), 500us);
  for (Timer& timer : timers) EXPECT_FALSE(timer.cancel());
}

TEST_P(TimerTest, AnOwnerLivesThroughACallAndMayThenTakeItsTimerWithIt) {
  auto owner = std::make_shared<Timer>();
  const std::weak_ptr<Timer> weak = owner;
  int calls = 0;
  Event called;
  Event dropped;
  *owner = call_every(runtime(), 100us, weak, [&] {
    if (++calls < 3) return;
    called.set();
    EXPECT_OK(dropped.wait());
    EXPECT_FALSE(weak.expired());
  });
  EXPECT_OK(called.wait());
  owner.reset();
  dropped.set();
  EXPECT_OK(runtime().drain());
  EXPECT_TRUE(weak.expired());
  EXPECT_EQ(calls, 3);
}

TEST_P(TimerTest, ShutdownCallsNothingFreesDetachedTimersAndLeavesHandlesUsable) {
  const auto token = std::make_shared<int>();
  Semaphore ticks(0);
  call_every(runtime(), 100us, [&, token] { ticks.release(); }).detach();
  call_after(runtime(), 1h, [token] { ADD_FAILURE(); }).detach();
  std::array timers = {call_after(runtime(), 1h, [token] { ADD_FAILURE(); }),
                       call_every(runtime(), 1h, [token] { ADD_FAILURE(); })};
  for (int i = 0; i < 3; ++i) EXPECT_OK(ticks.acquire());
  destroy_runtime();
  EXPECT_EQ(token.use_count(), 3);
  for (Timer& timer : timers) {
    EXPECT_FALSE(timer.cancel());
    timer.reset(1ns);
    timer.refresh();
    EXPECT_FALSE(timer.cancel());
  }
  timers[0].detach();
  timers[1] = {};
  EXPECT_EQ(token.use_count(), 1);
}

TEST_P(TimerTest, ShutdownFreesTimersThatAreJustFiring) {
  const auto token = std::make_shared<int>();
  for (int round = 0; round < rounds_of(20); ++round) {
    std::vector<Timer> kept;
    {
      Runtime runtime(options());
      for (int i = 0; i < 1000; ++i) {
        Timer timer = call_every(runtime, (1 + (i % 50)) * 10us, [token] {});
        i % 4 == 0 ? kept.push_back(std::move(timer)) : timer.detach();
      }
    }
    ASSERT_EQ(token.use_count(), 1 + std::ssize(kept));
  }
}

TEST_P(TimerTest, HandlesMayBeResetAndDestroyedWhileTheirTimersFireAndTheRuntimeShutsDown) {
  const auto token = std::make_shared<int>();
  for (int round = 0; round < rounds_of(10); ++round) {
    Semaphore ticks(0);
    std::jthread user;  // It is stopped only after the runtime has gone.
    Runtime runtime(options());
    std::vector<Timer> timers(200);
    for (Timer& timer : timers) timer = call_every(runtime, 20us, [&, token] { ticks.release(); });
    user = std::jthread([timers = std::move(timers)](const std::stop_token& stop) mutable {
      for (std::size_t step = 0; !stop.stop_requested(); ++step) {
        Timer& timer = timers[step % timers.size()];
        timer.cancel();
        timer.reset(20us);
        if (step % 1009 == 0 && &timer != &timers.front()) timer = {};
        std::this_thread::yield();
      }
    });
    EXPECT_OK(ticks.acquire());
    // Where the policy moves fibers, a peer fires the timers of a worker that is kept this long.
    runtime.spawn({.worker = 0}, [] { std::this_thread::sleep_for(10ms); }).join();
  }
  EXPECT_EQ(token.use_count(), 1);
}

TEST_P(TimerTest, ATimerMadeInsideRunFiresWhileTheCallerIsBlockedElsewhere) {
  RuntimeOptions with_caller = options();
  with_caller.workers = workers() + 1;
  with_caller.use_caller = true;
  Runtime runtime(std::move(with_caller));
  std::atomic<bool> fired = false;
  Timer timer;
  runtime.run([&] {
    spawn({.worker = 0}, [&] { timer = call_after(runtime, 1h, [&] { fired = true; }); }).join();
  });
  timer.reset(100us);
  EXPECT_TRUE(eventually([&] { return fired.load(); }));
}

TEST(TimerInputTest, AnEmptyCallbackOrAPeriodOfZeroOrLessIsNamed) {
  using Refusal = std::invalid_argument;
  Runtime runtime({.workers = 1});
  const auto owner = std::make_shared<int>();
  EXPECT_MENTIONS(what_is_thrown<Refusal>([&] { call_after(runtime, 1s, {}).detach(); }), "empty");
  EXPECT_MENTIONS(what_is_thrown<Refusal>([&] { call_every(runtime, 1s, {}).detach(); }), "empty");
  EXPECT_THROW(call_after(runtime, 1s, owner, {}).detach(), Refusal);
  Timer timer = call_every(runtime, 1h, [] {});
  for (const auto period : {0s, -1s, std::chrono::seconds::min()}) {
    const auto make = [&] { call_every(runtime, period, [] {}).detach(); };
    EXPECT_MENTIONS(what_is_thrown<Refusal>(make), "period");
    EXPECT_MENTIONS(what_is_thrown<Refusal>([&] { timer.reset(period); }), "period");
    EXPECT_THROW(call_every(runtime, period, owner, [] {}).detach(), Refusal);
  }
  EXPECT_TRUE(timer.cancel());
}

TEST(TimerInputTest, AnEmptyTimerDoesNothing) {
  Timer timer;
  timer.reset(0s);
  timer.refresh();
  timer.detach();
  EXPECT_FALSE(timer.cancel());
}

TEST(PendingCallbackTest, AHundredThousandTimersAndManyEventsAndWatchersTakeNoStack) {
  // Large, so that a stack each would dwarf the address space that the heap takes in one step.
  constexpr std::size_t kStackSize = kSanitized ? kDefaultStackSize : std::size_t{8} << 20;
  Runtime runtime({.workers = 1, .stack_size = kStackSize});
  const std::array<Pipe, 400> pipes;
  std::vector<Timer> timers(scaled(100'000));
  std::vector<Watcher> watchers;
  int calls = 0;
  runtime.run([] {});
  settle();
  const std::int64_t before = memory_bytes("VmSize");
  for (Timer& timer : timers) timer = call_after(runtime, 1h, [&] { ++calls; });
  const std::int64_t with_timers = memory_bytes("VmSize");
  for (const Pipe& pipe : pipes) {
    const int fd = pipe.reader.get();
    EXPECT_OK(add_event(runtime, fd, Interest::read, [&](const absl::Status&) { ++calls; }));
    watchers.push_back(Watcher::create(runtime, pipe.writer.get(), {.on_read = [] {}}).value());
    runtime.run([&] { EXPECT_OK(watchers.back().enable(Interest::read)); });
  }
  if (!kSanitized) {
    EXPECT_LT(with_timers - before, std::ssize(timers) * 2048);
    // The worker may have cached well over a hundred reservations meanwhile.
    EXPECT_LT(memory_bytes("VmSize") - with_timers,
              static_cast<std::int64_t>(pipes.size() * kStackSize * 3 / 4));
  }
  for (Timer& timer : timers) timer.reset(0s);
  for (const Pipe& pipe : pipes) pipe.put();
  EXPECT_OK(runtime.drain());
  EXPECT_EQ(calls, std::ssize(timers) + std::ssize(pipes));
}

TEST(PendingCallbackTest, TimersThatFallDueTogetherGetFibersAFewAtATimeAndInOrder) {
  constexpr int kCount = 2000;
  Runtime runtime({.workers = 1});
  int calls = 0;
  {
    const StuckWorker stuck(runtime, 0);
    for (int i = 0; i < kCount; ++i) {
      call_after(runtime, 0s, [&, i] {
        EXPECT_EQ(calls++, i);
        if (i % 100 != 0) return;
        EXPECT_LT(runtime.stats()[0].fibers_live, 300U);
      }).detach();
    }
  }
  EXPECT_OK(runtime.drain());
  EXPECT_EQ(calls, kCount);
}

// Every kind of callback is made, and falls due, while no stack is to be had.
void outlast_a_shortage_of_stacks(Runtime& runtime, int timers) {
  const std::array<Pipe, 50> pipes;
  Event go;
  const auto spawn_for_ever = [&] {
    for (;;) runtime.spawn([&] { EXPECT_OK(go.wait()); }).detach();
  };
  EXPECT_THROW(spawn_for_ever(), std::system_error);

  std::atomic<int> calls = 0;
  for (int i = 0; i < timers; ++i) call_after(runtime, 0s, [&] { ++calls; }).detach();
  for (const Pipe& pipe : pipes) {
    const auto callback = [&](const absl::Status& status) { calls += status.ok() ? 1 : 0; };
    EXPECT_OK(add_event(runtime, pipe.reader.get(), Interest::read, callback));
    pipe.put();
    EXPECT_OK(post(runtime, 0, [&] { ++calls; }));
  }
  Event watched;
  Watcher watcher =
      Watcher::create(runtime, pipes[0].reader.get(), {.on_read = [&] { watched.set(); }}).value();
  EXPECT_OK(watcher.enable(Interest::read));
  settle();
  EXPECT_EQ(calls, 0);

  go.set();
  const Timeout timeout(30s);
  EXPECT_OK(watched.wait());
  watcher = {};
  EXPECT_OK(runtime.drain());
  EXPECT_EQ(calls, timers + (2 * std::ssize(pipes)));
  if (timeout.expired()) exit_with_verdict();  // Shutdown would wait for those callbacks too.
}

TEST(PendingCallbackDeathTest, CallbacksThatFallDueWhileMappingsHaveRunOutRunLater) {
  int most = 0;
  std::ifstream("/proc/sys/vm/max_map_count") >> most;
  if (kSanitized || most > 300'000) GTEST_SKIP() << "too many fibers for this build or machine";
  const auto child = [] {
    imitate_an_old_kernel();
    Runtime runtime({.workers = 2});
    outlast_a_shortage_of_stacks(runtime, 100'000);
  };
  EXPECT_PASSES_IN_CHILD(child());
}

void outlast_a_shortage_of_address_space(rlim_t stacks) {
  // Stacks so large that what is left over is ample for the heap, but holds no further one.
  constexpr rlim_t kStackSize = rlim_t{512} << 20;
  Runtime runtime({.workers = 2, .stack_size = kStackSize});
  settle();
  const rlim_t bytes = memory_bytes("VmSize") + (kStackSize * stacks) + (kStackSize * 3 / 4);
  const rlimit limit = {.rlim_cur = bytes, .rlim_max = bytes};
  ASSERT_EQ(setrlimit(RLIMIT_AS, &limit), 0);
  outlast_a_shortage_of_stacks(runtime, 1000);
}

TEST(PendingCallbackDeathTest, CallbacksThatFallDueWhileAddressSpaceHasRunOutRunLater) {
  if (kSanitized) GTEST_SKIP() << "sanitizers need unlimited address space";
  EXPECT_PASSES_IN_CHILD(outlast_a_shortage_of_address_space(512));
}

TEST(PendingCallbackDeathTest, CallbacksRunLaterEvenIfTheWorkersCachesCouldHoldEveryStack) {
  if (kSanitized) GTEST_SKIP() << "sanitizers need unlimited address space";
  EXPECT_PASSES_IN_CHILD(outlast_a_shortage_of_address_space(64));
}

}  // namespace
}  // namespace fiberio::test
