// Mutex, SharedMutex, ConditionVariable and call_once.

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <stdexcept>
#include <vector>

#include "races.h"
#include "support/behaviour.h"
#include "support/gate.h"

namespace fiberio::test {
namespace {

FIBERIO_SUITE_WITH_WORKERS(MutexTest, 1, 4);
FIBERIO_SUITE_WITH_WORKERS(SharedMutexTest, 1, 4);
FIBERIO_SUITE_WITH_WORKERS(ConditionVariableTest, 1, 4);
FIBERIO_SUITE_WITH_WORKERS(CallOnceTest, 1, 4);

// Loses a count unless the caller has excluded all others.
void add_slowly(int& total) {
  const int seen = total;
  if (seen % 8 == 0) this_fiber::yield();
  total = seen + 1;
}

TEST_P(MutexTest, ItExcludesFibersThreadsAndRuntimesInAnyOrderOfScopedLock) {
  std::array<Mutex, 2> mutexes;
  int total = 0;
  run_mixed_parties(runtime(), [&](int party) {
    for (int round = 0; round < scaled(500); ++round) {
      const std::scoped_lock lock(mutexes[party % 2], mutexes[1 - party % 2]);
      add_slowly(total);
    }
  });
  EXPECT_EQ(total, kParties * scaled(500));
}

TEST_P(MutexTest, LockIgnoresInterruptionAndLeavesTheWorkerFree) {
  Mutex mutex;
  bool entered = false;
  std::unique_lock lock(mutex);
  Fiber<> waiter = runtime().spawn({.worker = 0}, [&] {
    const Timeout timeout(0s);
    const std::lock_guard guard(mutex);
    entered = true;
  });
  settle();
  waiter.cancel();
  settle();
  EXPECT_FALSE(runtime().spawn({.worker = 0}, [&] { return mutex.try_lock(); }).join());
  EXPECT_FALSE(entered);
  lock.unlock();
  waiter.join();
  EXPECT_TRUE(entered);
}

TEST_P(MutexTest, AHolderThatLocksAgainAtOnceDoesNotStarveAWaiter) {
  Mutex mutex;
  Event held;
  bool served = false;
  Fiber<> greedy = runtime().spawn([&] {
    for (const Timeout patience(30s); !patience.expired();) {
      const std::lock_guard guard(mutex);
      if (served) return;
      held.set();
      this_fiber::yield();
    }
    ADD_FAILURE() << "the waiter starved";
  });
  ASSERT_OK(held.wait());
  runtime().run([&] {
    const std::lock_guard guard(mutex);
    served = true;
  });
  greedy.join();
}

TEST_P(MutexTest, NoWakeupIsLostUnderTimeoutAndCancel) {
  Mutex mutex;
  int total = 0;
  std::atomic<int> expected = 0;
  const auto add = [&] {
    ++expected;
    const std::lock_guard guard(mutex);
    add_slowly(total);
  };
  compete_under_interruption(runtime(), add, add);
  EXPECT_EQ(total, expected);
}

TEST_P(MutexTest, WhicheverWaiterIsInterruptedTheRestGetTheLock) {
  for (int interrupted = 0; interrupted < 3; ++interrupted) {
    Mutex mutex;
    std::unique_lock held(mutex);
    std::vector<Fiber<absl::Status>> waiters;
    for (int index = 0; index < 3; ++index) {
      waiters.push_back(runtime().spawn([&] {
        absl::Status status = mutex.lock_interruptibly();
        if (status.ok()) mutex.unlock();
        return status;
      }));
      settle();
    }
    waiters[interrupted].cancel();
    const absl::Status status = waiters[interrupted].join();
    EXPECT_CANCELLED(status);
    EXPECT_MENTIONS(status, "lock a Mutex");
    held.unlock();
    for (auto& waiter : waiters) {
      if (!waiter.joinable()) continue;
      EXPECT_OK(waiter.join());
    }
  }
}

TEST_P(MutexTest, AWokenWaiterThatLosesAndIsInterruptedLeavesTheWakeupToTheNext) {
  Mutex mutex;
  std::unique_lock held(mutex);
  auto first = runtime().spawn({.worker = 0}, [&] { return mutex.lock_interruptibly(); });
  settle();
  Fiber<> second = runtime().spawn({.worker = 0}, [&] { const std::lock_guard guard(mutex); });
  settle();
  {
    const StuckWorker stuck(runtime(), 0);
    held.unlock();
    held.lock();
    first.cancel();
  }
  EXPECT_CANCELLED(first.join());
  held.unlock();
  second.join();
}

TEST_P(MutexTest, AnUnlockThatRacesWithInterruptionLosesNeitherTheLockNorAWakeup) {
  runtime().run([] {
    for (int round = 0; round < kRaces; ++round) {
      Mutex mutex;
      mutex.lock();
      Fiber<> next;
      const auto wait = [&] {
        next = spawn([&] { const std::lock_guard guard(mutex); });
        absl::Status status = mutex.lock_interruptibly();
        if (status.ok()) mutex.unlock();
        return status;
      };
      race(round, wait, [&] { mutex.unlock(); }).IgnoreError();
      if (next.joinable()) next.join();
      ASSERT_TRUE(mutex.try_lock());
      mutex.unlock();
    }
  });
}

TEST_P(MutexTest, LockInterruptiblyExcludesUnderTimeoutAndCancel) {
  Mutex mutex;
  int total = 0;
  std::atomic<int> expected = 0;
  const auto add_and_unlock = [&] {
    ++expected;
    add_slowly(total);
    mutex.unlock();
  };
  compete_under_interruption(
      runtime(),
      [&] {
        if (mutex.lock_interruptibly().ok()) add_and_unlock();
      },
      [&] {
        mutex.lock();
        add_and_unlock();
      });
  EXPECT_EQ(total, expected);
}

template <class Lock>
void destroy_after_the_last_unlock(Runtime& runtime) {
  struct Guarded {
    Lock lock;
    Event held;
  };
  const auto hold = [](Guarded& guarded) {
    const std::lock_guard guard(guarded.lock);
    guarded.held.set();
    this_fiber::yield();
  };
  destroy_after_the_wait<Guarded>(runtime, hold, [](Guarded& guarded) {
    absl::Status status = guarded.held.wait();
    const std::lock_guard guard(guarded.lock);
    return status;
  });
}

TEST_P(MutexTest, ItMayBeDestroyedByItsLastHolder) {
  destroy_after_the_last_unlock<Mutex>(runtime());
}

TEST_P(SharedMutexTest, ItMayBeDestroyedByItsLastHolder) {
  destroy_after_the_last_unlock<SharedMutex>(runtime());
}

TEST_P(SharedMutexTest, ReadersOnFibersThreadsAndRuntimesHoldItTogether) {
  SharedMutex mutex;
  Barrier all_inside(kParties);
  run_mixed_parties(runtime(), [&](int /*party*/) {
    const std::shared_lock lock(mutex);
    EXPECT_FALSE(mutex.try_lock());
    EXPECT_OK(all_inside.arrive_and_wait());
  });
  const std::unique_lock lock(mutex, std::try_to_lock);
  EXPECT_TRUE(lock.owns_lock());
  EXPECT_FALSE(runtime().run([&] { return mutex.try_lock_shared() || mutex.try_lock(); }));
}

TEST_P(SharedMutexTest, WaitersAreServedInArrivalOrderEvenIfCancelled) {
  SharedMutex mutex;
  std::vector<int> order;
  std::shared_lock first_reader(mutex);
  std::vector<Fiber<>> waiters;
  for (int index = 0; index < 4; ++index) {
    // Across workers, a waiter is overtaken if the kernel keeps its thread from running for long.
    waiters.push_back(runtime().spawn({.worker = 0}, [&, index] {
      const bool writer = index % 2 == 0;
      writer ? mutex.lock() : mutex.lock_shared();
      order.push_back(index);
      writer ? mutex.unlock() : mutex.unlock_shared();
    }));
    settle();
    waiters.back().cancel();
  }
  EXPECT_FALSE(runtime().run([&] { return mutex.try_lock_shared(); }));
  EXPECT_TRUE(order.empty());
  first_reader.unlock();
  join_all(waiters);
  EXPECT_EQ(order, (std::vector{0, 1, 2, 3}));
}

TEST_P(SharedMutexTest, AWriterExcludesEveryoneUnderTimeoutAndCancel) {
  SharedMutex mutex;
  int total = 0;
  std::atomic<int> writes = 0;
  std::atomic<int> attempts = 0;
  const auto write = [&] {
    ++writes;
    const std::scoped_lock lock(mutex);
    add_slowly(total);
  };
  const auto mostly_read = [&] {
    if (++attempts % 4 == 0) return write();
    const std::shared_lock lock(mutex);
    const int seen = total;
    this_fiber::yield();
    EXPECT_EQ(total, seen);
  };
  compete_under_interruption(runtime(), mostly_read, write);
  EXPECT_EQ(total, writes);
}

TEST_P(ConditionVariableTest, NotifyOneWakesOneWaiterAndNotifyAllTheRest) {
  Mutex mutex;
  ConditionVariable condition;
  std::atomic<int> woken = 0;
  condition.notify_one();
  condition.notify_all();
  std::vector<Fiber<>> waiters(3);
  for (Fiber<>& waiter : waiters) {
    waiter = runtime().spawn([&] {
      std::unique_lock lock(mutex);
      EXPECT_OK(condition.wait(lock));
      ++woken;
    });
  }
  settle();
  EXPECT_EQ(woken, 0);
  condition.notify_one();
  settle();
  EXPECT_EQ(woken, 1);
  condition.notify_all();
  join_all(waiters);
  EXPECT_EQ(woken, 3);
}

TEST_P(ConditionVariableTest, AnInterruptedWaitReturnsOnlyOnceItHoldsTheLock) {
  Mutex mutex;
  ConditionVariable condition;
  bool released = false;
  Fiber<> waiter = runtime().spawn([&] {
    std::unique_lock lock(mutex);
    EXPECT_CANCELLED(condition.wait(lock));
    EXPECT_TRUE(lock.owns_lock());
    EXPECT_TRUE(released);
  });
  settle();
  const std::lock_guard guard(mutex);
  waiter.cancel();
  settle();
  released = true;
}

TEST_P(ConditionVariableTest, FibersThreadsAndRuntimesTakeTurnsByAPredicate) {
  Mutex mutex;
  ConditionVariable condition;
  int turn = 0;
  run_mixed_parties(runtime(), [&](int party) {
    for (int round = 0; round < scaled(200); ++round) {
      std::unique_lock lock(mutex);
      EXPECT_OK(condition.wait(lock, [&] { return turn % kParties == party; }));
      EXPECT_EQ(turn++, round * kParties + party);
      condition.notify_all();
    }
  });
}

TEST_P(ConditionVariableTest, ANotificationThatRacesWithInterruptionWakesExactlyOneWaiter) {
  runtime().run([] {
    for (int round = 0; round < kRaces; ++round) {
      Mutex mutex;
      ConditionVariable condition;
      Event first_waits;
      const auto wait = [&](Event& waits) {
        std::unique_lock lock(mutex);
        waits.set();
        return condition.wait(lock);
      };
      Fiber<absl::Status> second;
      Fiber<> notifier = spawn([&] {
        Event second_waits;
        EXPECT_OK(first_waits.wait());
        second = spawn([&] { return wait(second_waits); });
        EXPECT_OK(second_waits.wait());
        const std::lock_guard guard(mutex);
        condition.notify_one();
      });
      const bool first_woke = race(round, [&] { return wait(first_waits); }, [] {}).ok();
      notifier.join();
      second.cancel();
      ASSERT_NE(second.join().ok(), first_woke);
    }
  });
}

TEST_P(ConditionVariableTest, ItMayBeDestroyedAsSoonAsItsLastWaitReturns) {
  Mutex mutex;
  Semaphore waiting(0);
  const auto notify = [&](ConditionVariable& condition) {
    EXPECT_OK(waiting.acquire());
    mutex.lock();
    mutex.unlock();
    condition.notify_all();
  };
  destroy_after_the_wait<ConditionVariable>(runtime(), notify, [&](ConditionVariable& condition) {
    std::unique_lock lock(mutex);
    waiting.release();
    return condition.wait(lock);
  });
}

TEST_P(CallOnceTest, OneCallRunsAmongFibersThreadsAndRuntimesAndAllSeeItsEffects) {
  std::vector<OnceFlag> flags(kRaces);
  std::vector<int> calls(kRaces);
  run_mixed_parties(runtime(), [&](int party) {
    const Timeout timeout(party * 100us);
    for (int round = 0; round < kRaces; ++round) {
      call_once(flags[round], add_slowly, calls[round]);
      EXPECT_EQ(calls[round], 1);
    }
  });
}

TEST_P(CallOnceTest, ACancelledCallerWaitsAndTakesOverIfTheFunctionThrows) {
  OnceFlag flag;
  Event go;
  std::atomic<int> result = 0;
  Fiber<> first = runtime().spawn([&] {
    call_once(flag, [&] {
      EXPECT_OK(go.wait());
      throw std::runtime_error("boom");
    });
  });
  settle();
  Fiber<> second = runtime().spawn([&] {
    call_once(flag, [&](std::unique_ptr<int> value) { result = *value; }, std::make_unique<int>(7));
  });
  second.cancel();
  settle();
  EXPECT_EQ(result, 0);
  go.set();
  EXPECT_THROW(first.join(), std::runtime_error);
  second.join();
  call_once(flag, [&] { result = 8; });
  EXPECT_EQ(result, 7);
}

template <class Lock>
void expect_a_writers_misuse_to_be_named() {
  const auto locked = [] {
    auto lock = std::make_unique<Lock>();
    lock->lock();
    return lock;
  };
  EXPECT_DEATH(locked()->lock(), "fiberio: .*Mutex is locked by its own holder");
  EXPECT_DEATH(Lock().unlock(), "fiberio: .*Mutex is unlocked by other than its holder");
  EXPECT_DEATH(Runtime({.workers = 1}).run([lock = locked()] { lock->unlock(); }),
               "fiberio: .*Mutex is unlocked by other than its holder");
  const auto unlock_for_an_ended_holder = [] {
    Lock lock;
    Runtime({.workers = 1}).run([&] {
      spawn([&] { lock.lock(); }).join();
      spawn([&] { lock.unlock(); }).join();  // Its record reuses the first one's memory.
    });
  };
  EXPECT_DEATH(unlock_for_an_ended_holder(), "fiberio: .*unlocked by other than its holder");
  EXPECT_DEATH(destroy_under_a_waiter<Lock>(locked(), [](Lock& lock) { lock.lock(); }),
               "fiberio: .*Mutex is destroyed while it has waiters");
}

TEST(LockDeathTest, MisuseOfAMutexIsNamed) { expect_a_writers_misuse_to_be_named<Mutex>(); }

TEST(LockDeathTest, MisuseOfASharedMutexIsNamed) {
  expect_a_writers_misuse_to_be_named<SharedMutex>();
  EXPECT_DEATH(SharedMutex().unlock_shared(), "fiberio: .*SharedMutex that has no readers");
}

TEST(LockDeathTest, MisuseOfAConditionVariableIsNamed) {
  std::unique_lock<Mutex> none;
  EXPECT_DEATH(ConditionVariable().wait(none).IgnoreError(), "fiberio: .*without the lock");
  const auto wait = [](ConditionVariable& condition) {
    Mutex mutex;
    std::unique_lock lock(mutex);
    condition.wait(lock).IgnoreError();
  };
  EXPECT_DEATH(destroy_under_a_waiter(std::make_unique<ConditionVariable>(), +wait),
               "fiberio: .*ConditionVariable is destroyed");
}

}  // namespace
}  // namespace fiberio::test
