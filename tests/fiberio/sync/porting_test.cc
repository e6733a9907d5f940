// What a port from Boost.Fiber needs: a shared future, a condition variable for any lock, and loops
// of tries. Futures in a select are here too.

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <stdexcept>
#include <string>
#include <utility>

#include "races.h"
#include "support/behaviour.h"

namespace fiberio::test {
namespace {

FIBERIO_SUITE_WITH_WORKERS(SharedFutureTest, 1, 4);
FIBERIO_SUITE_WITH_WORKERS(AnyLockTest, 1, 4);
FIBERIO_SUITE_WITH_WORKERS(TryLoopTest, 1);

TEST_P(SharedFutureTest, EveryReaderGetsTheValueAsOftenAsItAsks) {
  const std::string text(100, 'x');
  Promise<std::string> promise;
  const SharedFuture<std::string> shared = promise.get_future().share();
  {
    const Timeout timeout(10us);
    EXPECT_TIMED_OUT(shared.get());
  }
  run_mixed_parties(runtime(), [&, copy = shared](int party) {
    if (party == kParties - 1) promise.set_value(text);
    EXPECT_OK(select(on_ready(copy)));
    EXPECT_EQ(copy.get().value(), text);
    EXPECT_EQ(sync_wait(shared).value(), text);
  });
  EXPECT_TRUE(shared.is_ready());
}

TEST(SharedFutures, EachGetRepeatsAFailure) {
  Promise<> promise;
  const SharedFuture<> thrown = promise.get_future().share();
  promise.set_exception(std::make_exception_ptr(std::runtime_error("boom")));
  const SharedFuture<int> broken = Promise<int>().get_future().share();
  Future<int> future = Promise<int>().get_future();
  EXPECT_CODE(future.get(), kAborted);
  const SharedFuture<int> taken = future.share();
  for (int again = 0; again < 2; ++again) {
    EXPECT_THROW(thrown.get().IgnoreError(), std::runtime_error);
    EXPECT_CODE(broken.get(), kAborted);
    EXPECT_CODE(taken.get(), kFailedPrecondition);
  }
}

TEST_P(SharedFutureTest, OnReadyChoosesTheFutureThatIsReadyAndLeavesItsValue) {
  runtime().run([] {
    Promise<> never;
    Future<> idle = never.get_future();
    Promise<std::unique_ptr<int>> promise;
    Future<std::unique_ptr<int>> future = promise.get_future();
    EXPECT_EQ(select(on_ready(future), otherwise()).value(), 1);
    const Fiber<bool> setter = spawn([&] { return promise.set_value(std::make_unique<int>(9)); });
    int calls = 0;
    EXPECT_EQ(select(on_ready(idle), on_ready(future, [&] { ++calls; })).value(), 1);
    EXPECT_EQ(calls, 1);
    EXPECT_EQ(select(on_ready(future).when(false), otherwise()).value(), 1);
    EXPECT_EQ(*future.get().value(), 9);
  });
}

TEST_P(AnyLockTest, ReadersWaitUnderSharedLocksForAWriter) {
  SharedMutex mutex;
  ConditionVariable changed;
  int version = 0;
  run_mixed_parties(runtime(), [&](int party) {
    for (int wanted = 1; wanted <= 100; ++wanted) {
      if (party == 0) {
        const std::lock_guard guard(mutex);
        version = wanted;
        changed.notify_all();
      } else {
        std::shared_lock lock(mutex);
        EXPECT_OK(changed.wait(lock, [&] { return version >= wanted; }));
        EXPECT_TRUE(lock.owns_lock() && version >= wanted);
      }
    }
  });
}

TEST(AnyLock, ANotificationFromInsideAnUnlockThatWaitsIsNotMissed) {
  struct Noisy {
    void lock() { ++locks; }
    void unlock() {
      condition.notify_one();
      EXPECT_OK(this_fiber::sleep_for(1us));
    }
    ConditionVariable condition;
    int locks = 0;
  } noisy;
  EXPECT_OK(Runtime({.workers = 1}).run([&] { return noisy.condition.wait(noisy); }));
  EXPECT_EQ(noisy.locks, 1);
}

TEST(AnyLock, AnUnlockThatThrowsLeavesNoWaiterBehind) {
  SharedMutex mutex;
  ConditionVariable condition;  // Its destructor checks.
  std::shared_lock unheld(mutex, std::defer_lock);
  EXPECT_THROW(condition.wait(unheld).IgnoreError(), std::system_error);
}

TEST_P(AnyLockTest, AnInterruptedWaitHoldsTheLockAndTakesNoNotification) {
  runtime().run([] {
    for (int round = 0; round < kRaces; ++round) {
      SharedMutex mutex;
      ConditionVariable condition;
      Semaphore in_line(0);
      const auto wait = [&] {
        std::unique_lock lock(mutex);
        in_line.release();
        absl::Status status = condition.wait(lock);
        EXPECT_TRUE(lock.owns_lock());
        return status;
      };
      const auto until_in_line = [&] {
        ASSERT_OK(in_line.acquire());
        const std::lock_guard guard(mutex);
      };
      Fiber<absl::Status> first = spawn(wait);
      until_in_line();
      Fiber<absl::Status> second = spawn(wait);
      until_in_line();
      if (round % 2 == 0) first.cancel();
      stagger(round / 2);
      condition.notify_one();
      first.cancel();
      if (first.join().ok()) condition.notify_one();
      ASSERT_OK(second.join());
    }
  });
}

// The holder needs another turn on the spinner's worker before it lets go.
void spin_beside_holder(Runtime& runtime, absl::FunctionRef<void()> hold,
                        absl::FunctionRef<void()> let_go, absl::FunctionRef<bool()> attempt) {
  Event held;
  Event spinning;
  const Fiber<> holder = runtime.spawn([&] {
    hold();
    held.set();
    EXPECT_OK(spinning.wait());
    EXPECT_OK(this_fiber::sleep_for(10us));
    let_go();
  });
  ASSERT_OK(held.wait());
  ASSERT_FALSE(attempt());
  spinning.set();
  while (!attempt()) {
  }
}

void spin_on_each_primitive(Runtime& runtime) {
  Mutex mutex;
  spin_beside_holder(
      runtime, [&] { mutex.lock(); }, [&] { mutex.unlock(); }, [&] { return mutex.try_lock(); });
  mutex.unlock();
  SharedMutex shared;
  const auto lock = [&] { shared.lock(); };
  const auto unlock = [&] { shared.unlock(); };
  spin_beside_holder(runtime, lock, unlock, [&] { return shared.try_lock(); });
  shared.unlock();
  spin_beside_holder(runtime, lock, unlock, [&] { return shared.try_lock_shared(); });
  shared.unlock_shared();
  Semaphore semaphore(0);
  spin_beside_holder(
      runtime, [] {}, [&] { semaphore.release(); }, [&] { return semaphore.try_acquire(); });
}

TEST_P(TryLoopTest, ItLetsAHolderOnTheSameWorkerRun) {
  runtime().run([&] { spin_on_each_primitive(Runtime::current()); });
}

TEST(TryLoop, ItLetsAHolderOnTheThreadsBorrowedWorkerRun) {
  Runtime runtime({.workers = 1, .use_caller = true});
  spin_on_each_primitive(runtime);
}

TEST(TryLoop, AShortRunOfFailuresLetsNobodyElseRun) {
  Runtime({.workers = 1}).run([] {
    Semaphore empty(0);
    for (int turn = 0; turn < 5; ++turn) {
      bool has_run = false;
      Fiber<> other = spawn([&] { has_run = true; });
      for (int tries = 0; tries < 1000; ++tries) ASSERT_FALSE(empty.try_acquire());
      EXPECT_FALSE(has_run);
      other.join();
    }
  });
}

}  // namespace
}  // namespace fiberio::test
