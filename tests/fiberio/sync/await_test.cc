// C++20 coroutines: co_await on a Future, and sync_wait.

#include <coroutine>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

#include "races.h"
#include "support/behaviour.h"
#include "support/coroutines.h"
#include "support/gate.h"

namespace fiberio::test {
namespace {

FIBERIO_SUITE_WITH_WORKERS(CoAwaitTest, 1, 4);
FIBERIO_SUITE_WITH_WORKERS(SyncWaitTest, 1, 4);

using IntResult = absl::StatusOr<int>;

// A promise, and what a coroutine has got from its future.
struct Awaiting {
  Eager start() { result = co_await future; }
  // The frame holds the token, which shows whether it has been freed.
  Eager start_holding(std::shared_ptr<int> /*token*/) { result = co_await future; }

  Promise<int> promise;
  Future<int> future = promise.get_future();
  IntResult result;  // kUnknown until then.
};

Lazy<IntResult> lazily_await(Future<int>& future) { co_return co_await future; }

std::uint64_t live_fibers(const Runtime& runtime) {
  std::uint64_t count = 0;
  for (const WorkerStats& worker : runtime.stats()) count += worker.fibers_live;
  return count;
}

// A policy that shows a function each fiber that is queued.
struct OnEnqueue final : Policy {
  static RuntimeOptions options(Callback<void(const Runnable&)> function) {
    auto policy = std::make_unique<OnEnqueue>();
    policy->call = std::move(function);
    return {.workers = 1, .policy = std::move(policy)};
  }

  void start(Workers /*workers*/) override {}
  int enqueue(Runnable& fiber, Wakeup /*wakeup*/) override {
    call(fiber);
    queue.push(fiber);
    return kAnyWorker;
  }
  Runnable* dequeue(int /*worker*/) override { return queue.pop(); }

  Callback<void(const Runnable&)> call;
  SharedQueue queue;
};

TEST_P(CoAwaitTest, ItHoldsNoFiberAndGoesOnInOneOfItsRuntimeThatDrainWaitsFor) {
  const auto body = [](Future<std::unique_ptr<int>> future, Runtime*& where, int& got) -> Eager {
    const std::unique_ptr<int> value = (co_await std::move(future)).value();
    EXPECT_OK(this_fiber::sleep_for(10us));
    where = &Runtime::current();
    got = *value;
  };
  Runtime other({.workers = 1});
  for (int round = 0; round < 20; ++round) {
    Promise<std::unique_ptr<int>> promise;
    Runtime* where = nullptr;
    int got = -1;
    runtime().run([&] { body(promise.get_future(), where, got); });
    ASSERT_OK(runtime().drain());
    EXPECT_EQ(got, -1);
    const auto set = [&] { promise.set_value(std::make_unique<int>(round)); };
    round % 2 == 0 ? set() : other.run(set);
    ASSERT_OK(runtime().drain());
    EXPECT_EQ(got, round);
    EXPECT_EQ(where, &runtime());
  }
}

TEST_P(CoAwaitTest, ItKeepsItsOwnInheritedLocals) {
  InheritedLocal<int> trace;
  const auto body = [](Future<> future, InheritedLocal<int>& local, int& seen) -> Eager {
    EXPECT_OK(co_await std::move(future));
    seen = *local;
  };
  Promise<> promise;
  int seen = 0;
  runtime().run([&] {
    trace.set(1);
    body(promise.get_future(), trace, seen);
    trace.set(2);
    promise.set_value();
  });
  ASSERT_OK(runtime().drain());
  EXPECT_EQ(seen, 1);
}

TEST(CoAwait, AReadyFutureDoesNotSuspendItAndASetterNeverRunsIt) {
  Runtime runtime({.workers = 1});
  Awaiting early;
  Awaiting late;
  runtime.run([&] {
    early.promise.set_value(1);
    early.start();
    EXPECT_EQ(early.result, IntResult(1));
    late.start();
    EXPECT_EQ(live_fibers(runtime), 1);
    late.promise.set_value(2);
    EXPECT_CODE(late.result, kUnknown);
  });
  ASSERT_OK(runtime.drain());
  EXPECT_EQ(late.result, IntResult(2));
  EXPECT_CODE(late.future.get(), kFailedPrecondition);
}

TEST(CoAwait, ItGetsAnErrorAnExceptionOrABrokenPromise) {
  const auto body = [](Future<> future, absl::Status& status) -> Eager {
    try {
      status = co_await std::move(future);
    } catch (const std::runtime_error& error) {
      status = absl::InternalError(error.what());
    }
  };
  Runtime runtime({.workers = 1});
  std::vector<Promise<>> promises(4);
  std::vector<absl::Status> got(4, absl::UnknownError(""));
  for (int i = 0; i < 4; ++i) runtime.run([&] { body(promises[i].get_future(), got[i]); });
  promises[0].set_value();
  promises[1].set_error(absl::NotFoundError(""));
  promises[2].set_exception(std::make_exception_ptr(std::runtime_error("boom")));
  promises.clear();
  ASSERT_OK(runtime.drain());
  EXPECT_OK(got[0]);
  EXPECT_CODE(got[1], kNotFound);
  EXPECT_MENTIONS(got[2], "boom");
  EXPECT_CODE(got[3], kAborted);
}

TEST(CoAwait, OnAPlainThreadItBlocksAndObeysTimeout) {
  Awaiting awaiting;
  {
    const Timeout timeout(100us);
    awaiting.start();
  }
  EXPECT_TIMED_OUT(awaiting.result);
  const std::jthread setter([&] { awaiting.promise.set_value(3); });
  awaiting.start();
  EXPECT_EQ(awaiting.result, IntResult(3));
}

TEST(CoAwait, InAnInterruptedFiberItFailsAndLeavesTheValue) {
  Awaiting awaiting;
  awaiting.promise.set_value(4);
  Runtime({.workers = 1}).run([&] {
    const Timeout timeout(0s);
    awaiting.start();
  });
  EXPECT_TIMED_OUT(awaiting.result);
  EXPECT_EQ(awaiting.future.get(), IntResult(4));
}

TEST(CoAwait, ItKeepsItsPriorityAndNotTheSetters) {
  int priority = 0;
  Runtime runtime(OnEnqueue::options([&](const Runnable& fiber) { priority = fiber.priority(); }));
  Awaiting awaiting;
  runtime.spawn({.priority = 7}, [&] { awaiting.start(); }).join();
  runtime.spawn({.priority = 2}, [&] { awaiting.promise.set_value(0); }).join();
  ASSERT_OK(runtime.drain());
  EXPECT_EQ(priority, 7);
}

TEST_P(CoAwaitTest, ShutdownResumesItAndThePromiseMayBeKeptLater) {
  const auto persist = [](Future<int>& future, int& failures) -> Eager {
    const IntResult first = co_await future;
    EXPECT_CANCELLED(first);
    EXPECT_CANCELLED(sleep_for_ever());
    ++failures;
    (void)(co_await future).value();  // It ends the fiber quietly.
  };
  Awaiting awaiting;
  Awaiting shielded;
  int failures = 0;
  Eager thrown;
  runtime().run([&] { thrown = persist(awaiting.future, failures); });
  runtime()
      .spawn([&] {
        sleep_for_ever().IgnoreError();
        const Shield shield;
        shielded.start();
      })
      .detach();
  destroy_runtime();
  thrown.handle.destroy();  // An exception that leaves a coroutine does not free it.
  EXPECT_EQ(failures, 1);
  EXPECT_CANCELLED(shielded.result);
  awaiting.promise.set_value(5);
  EXPECT_EQ(awaiting.future.get(), IntResult(5));
}

TEST(CoAwait, EachGoesOnOnceWhenShutdownRacesWithItsSetter) {
  for (int round = 0; round < scaled(100); ++round) {
    std::optional<Runtime> runtime(RuntimeOptions{.workers = 2});
    std::vector<Awaiting> all(50);
    const auto token = std::make_shared<int>();
    runtime->run([&] {
      for (Awaiting& each : all) each.start_holding(token);
    });
    Event begun;
    std::jthread setter([&] {
      begun.set();
      for (Awaiting& each : all) each.promise.set_value(1);
    });
    ASSERT_OK(begun.wait());
    runtime.reset();
    ASSERT_EQ(token.use_count(), 1);
    setter.join();
    for (Awaiting& each : all) ASSERT_NE(each.result.ok(), each.future.get().ok());
  }
}

TEST(CoAwait, ShutdownWaitsForASetterThatHasChosenItAndNotYetWokenIt) {
  const auto body = [](SharedFuture<> future, absl::Status& got) -> Eager {
    got = co_await future;
  };
  absl::Status first;
  absl::Status second = absl::UnknownError("");
  Gate chosen;
  Gate go_on;
  // The setter is held up while it wakes the first of the two coroutines, which is this runtime's.
  Runtime slow(OnEnqueue::options([&](const Runnable& fiber) {
    if (fiber.priority() != 1 || fiber.pin() != kNoWorker) return;
    chosen.open();
    go_on.block_until_open();
  }));
  std::optional<Runtime> runtime(RuntimeOptions{.workers = 1});
  Promise<> promise;
  const SharedFuture<> future = promise.get_future().share();
  slow.spawn({.worker = 0, .priority = 1}, [&] { body(future, first); }).join();
  runtime->run([&] { body(future, second); });

  const std::jthread setter([&] { promise.set_value(); });
  chosen.block_until_open();
  const std::jthread releaser([&] {
    std::this_thread::sleep_for(5ms);  // Time for a shutdown that does not wait to end.
    go_on.open();
  });
  runtime.reset();
  EXPECT_OK(second);
}

TEST(CoAwait, AFrameMayBeDestroyedBeforeDuringOrAfterTheSet) {
  Runtime runtime({.workers = 1});
  for (int round = 0; round < scaled(300); ++round) {
    auto awaiting = std::make_unique<Awaiting>();
    const Eager coroutine = runtime.run([&] { return awaiting->start(); });
    {
      const StuckWorker stuck(runtime, 0);  // So that it is still suspended.
      const auto set = [&] { awaiting->promise.set_value(round); };
      if (round % 3 == 0) set();
      const std::jthread setter = round % 3 == 1 ? std::jthread(set) : std::jthread();
      coroutine.handle.destroy();
      if (round % 3 == 2) set();
    }
    EXPECT_CODE(awaiting->result, kUnknown);
    EXPECT_EQ(awaiting->future.get(), IntResult(round));
    awaiting.reset();
    ASSERT_OK(runtime.drain());
  }
}

TEST(CoAwait, ACrowdThatIsWokenAtOnceGetsItsFibersAFewAtATime) {
  const auto body = [](SharedFuture<int> future, int& sum) -> Eager {
    sum += (co_await future).value_or(-1);
  };
  constexpr int kCrowd = 3000;
  int sum = 0;
  int cancelled = 0;
  Promise<int> kept;
  Promise<int> never;
  {
    Runtime runtime({.workers = 1});
    runtime.run([&] {
      const SharedFuture<int> first = kept.get_future().share();
      const SharedFuture<int> second = never.get_future().share();
      for (int i = 0; i < kCrowd; ++i) {
        body(first, sum);
        body(second, cancelled);
      }
      kept.set_value(1);
      EXPECT_LT(live_fibers(runtime), kCrowd / 2);
    });
    ASSERT_OK(runtime.drain());
    EXPECT_EQ(sum, kCrowd);
  }
  EXPECT_EQ(cancelled, -kCrowd);
}

TEST_P(CoAwaitTest, TwoCoroutinesPassValuesToAndFro) {
  const auto relay = [](std::vector<Awaiting>& from, std::vector<Awaiting>& to,
                        int ahead) -> Eager {
    for (int i = 0; i < kRaces; ++i) {
      const int value = (co_await from[i].future).value();
      to[i + ahead].promise.set_value(value + 1);
    }
  };
  std::vector<Awaiting> pings(kRaces + 1);
  std::vector<Awaiting> pongs(kRaces);
  pings[0].promise.set_value(0);
  runtime().spawn([&] { relay(pings, pongs, 0); }).detach();
  runtime().spawn([&] { relay(pongs, pings, 1); }).detach();
  ASSERT_OK(runtime().drain());
  ASSERT_TRUE(pings.back().future.is_ready());
  EXPECT_EQ(pings.back().future.get(), IntResult(2 * kRaces));
}

// Suspends its awaiter until `finish` is called, and gives a reference.
struct Pending : std::suspend_always {
  void await_suspend(std::coroutine_handle<> continuation) {
    handle = continuation;
    suspended.set();
  }
  int& await_resume() { return value; }
  void finish() {
    EXPECT_OK(suspended.wait());
    value = 6;
    handle.resume();
  }

  std::coroutine_handle<> handle;
  Event suspended;
  int value = 0;
};

struct Declines : std::suspend_always {
  bool await_suspend(std::coroutine_handle<> /*continuation*/) { return !(asked = true); }
  bool asked = false;
};

struct WithFreeOperator {
  friend Lazy<int>::Awaiter operator co_await(WithFreeOperator&& self) {
    return std::move(self.task).operator co_await();
  }
  Lazy<int> task;
};

Lazy<int> count_down(int depth) {
  if (depth < 0) throw std::runtime_error("negative");
  if (depth == 0) co_return 0;
  co_return 1 + co_await count_down(depth - 1);
}

TEST_P(SyncWaitTest, ItTakesEveryFormOfAwaitableOnAFiberOrAThread) {
  const auto check = [] {
    static_assert(std::is_same_v<decltype(sync_wait(count_down(0))), int>);
    EXPECT_EQ(sync_wait(count_down(20)), 20);
    EXPECT_THROW(sync_wait(count_down(-1)), std::runtime_error);
    EXPECT_EQ(sync_wait(WithFreeOperator{count_down(2)}), 2);
    const auto boxed = []() -> Lazy<std::unique_ptr<int>> { co_return std::make_unique<int>(8); };
    EXPECT_EQ(*sync_wait(boxed()), 8);
    sync_wait(std::suspend_never());
    Declines declines;
    sync_wait(declines);
    EXPECT_TRUE(declines.asked);
    for (int round = 0; round < 10; ++round) {
      Pending pending;
      const std::jthread thread([&] { pending.finish(); });
      EXPECT_EQ(&sync_wait(pending), &pending.value);
      EXPECT_EQ(pending.value, 6);
    }
  };
  check();
  runtime().run(check);
}

TEST_P(SyncWaitTest, InterruptedItCallsOnInterruptOnceAndStillGetsTheResult) {
  const auto check = [] {
    Pending pending;
    int calls = 0;
    const Timeout timeout(100us);
    const auto cut_short = [&] {
      ++calls;
      pending.finish();
    };
    EXPECT_EQ(sync_wait(pending, cut_short), 6);
    EXPECT_EQ(sync_wait(count_down(1), cut_short), 1);
    EXPECT_EQ(calls, 1);
    EXPECT_THROW(sync_wait(pending, Callback<void()>()), std::invalid_argument);
  };
  check();
  runtime().run(check);
}

TEST_P(SyncWaitTest, ItWaitsOnEvenIfOnInterruptThrows) {
  runtime().run([] {
    Pending pending;
    Fiber<> finisher;
    const Timeout timeout(0s);
    const auto fail = [&] {
      finisher = spawn([&] { pending.finish(); });
      throw std::runtime_error("boom");
    };
    EXPECT_THROW(sync_wait(pending, fail), std::runtime_error);
    EXPECT_EQ(pending.value, 6);
  });
}

TEST_P(SyncWaitTest, AnInterruptionReachesTheTaskInWhicheverFiberItHasGoneOn) {
  // After a first co_await, it either suspends again or parks its new fiber.
  const auto task = [](Future<int>& first, Future<int>& never, Timeout& outer,
                       bool parks) -> Lazy<IntResult> {
    const IntResult got = co_await lazily_await(first);
    EXPECT_OK(got);
    outer.reset(100us);
    if (parks) co_return never.get();
    co_return co_await never;
  };
  for (const bool parks : {false, true}) {
    Awaiting first;
    Awaiting never;
    Awaiting unrelated;
    runtime().run([&] {
      unrelated.start();
      const Fiber<bool> setter = spawn([&] { return first.promise.set_value(1); });
      Timeout timeout(1h);
      EXPECT_TIMED_OUT(sync_wait(task(first.future, never.future, timeout, parks)));
    });
    never.promise.set_value(2);
    EXPECT_EQ(never.future.get(), IntResult(2));
    unrelated.promise.set_value(3);
    ASSERT_OK(runtime().drain());
    EXPECT_EQ(unrelated.result, IntResult(3));
  }
}

TEST_P(SyncWaitTest, TheValueArrivesOnceWhenItRacesWithTimeoutAndCancel) {
  runtime().run([] {
    for (int round = 0; round < kRaces; ++round) {
      Awaiting awaiting;
      const absl::Status first = race(
          round, [&] { return sync_wait(lazily_await(awaiting.future)).status(); },
          [&] { awaiting.promise.set_value(round); });
      ASSERT_NE(awaiting.future.get().ok(), first.ok());
    }
  });
}

TEST(CoAwaitDeathTest, AScopeOrMutexThatIsHeldAcrossItIsNamed) {
  // The fiber in which the coroutine starts stays alive, unless the misuse is found.
  const auto run = [](auto body) {
    Runtime runtime({.workers = 1});
    runtime.run([&] {
      Awaiting first;
      Awaiting second;
      body(first.future, second.future);
      first.promise.set_value(1);
      sleep_for_ever().IgnoreError();
    });
  };
  const auto at_first = [](Future<int>& first, Future<int>& /*second*/) -> Eager {
    const Timeout timeout(1h);
    (void)co_await first;
  };
  const auto later = [](Future<int>& first, Future<int>& second) -> Eager {
    (void)co_await first;
    const Shield shield;
    (void)co_await second;
  };
  const auto locked = [](Future<int>& first, Future<int>& /*second*/) -> Eager {
    Mutex mutex;
    const std::lock_guard guard(mutex);
    (void)co_await first;
  };
  EXPECT_DEATH(run(at_first), "fiberio: a Timeout or Shield .*across co_await");
  EXPECT_DEATH(run(later), "fiberio: a Timeout or Shield .*across co_await");
  EXPECT_DEATH(run(locked), "fiberio: a Mutex is unlocked by other than its holder");
}

}  // namespace
}  // namespace fiberio::test
