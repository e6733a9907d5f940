// Locks whose next waiter is on a stuck worker. A test that is let down hangs, since the worker
// stays stuck until the others have had the lock.

#include "worker/handoff.h"

#include <atomic>
#include <mutex>
#include <shared_mutex>
#include <thread>
#include <vector>

#include "races.h"
#include "support/behaviour.h"
#include "support/gate.h"
#include "wait/waiter.h"

namespace fiberio::test {
namespace {

class HandoffTest : public Behaviour {
 protected:
  // Returns once the fiber waits.
  template <class Call>
  Fiber<> start_on(int worker, Call call) {
    Fiber<> fiber = runtime().spawn({.worker = worker}, call);
    settle();
    return fiber;
  }
  template <template <class...> class Guard = std::lock_guard, class Lock>
  Fiber<> queue_on(int worker, Lock& lock) {
    return start_on(worker, [this, worker, &lock] {
      const Guard<Lock> guard(lock);
      const std::lock_guard recording(order_mutex_);
      order_.push_back(worker);
    });
  }

  template <class Lock>
  void expect_waiters_on_stuck_workers_to_be_overtaken() {
    Lock lock;
    order_.clear();
    std::unique_lock held(lock);
    std::vector<Fiber<>> overtaken;
    for (const int worker : {0, 1, 0, 1}) overtaken.push_back(queue_on(worker, lock));
    Fiber<> last = queue_on(2, lock);
    {
      const StuckWorker first(runtime(), 0);
      const StuckWorker second(runtime(), 1);
      held.unlock();
      last.join();
      EXPECT_EQ(order_, std::vector{2});
    }
    join_all(overtaken);
    EXPECT_EQ(order_.size(), 5);
  }

  template <class Lock>
  void expect_a_worker_that_gets_stuck_after_the_unlock_to_be_overtaken() {
    Lock lock;
    Event go;
    Gate released;
    order_.clear();
    Fiber<> holder = start_on(0, [&] {
      lock.lock();
      EXPECT_OK(go.wait());
      lock.unlock();
      released.block_until_open();
    });
    Fiber<> first = queue_on(0, lock);
    Fiber<> second = queue_on(1, lock);
    go.set();
    second.join();
    released.open();
    first.join();
    EXPECT_EQ(order_, (std::vector{1, 0}));
  }

  // Each worker gets stuck now and then, for about as long as it takes the Monitor to act.
  template <class Lock>
  void expect_exclusion_while_workers_come_and_go() {
    Lock lock;
    int total = 0;
    std::atomic<int> expected = 0;
    std::atomic<int> staying = workers();
    std::vector<Fiber<>> fibers;
    for (int worker = 0; worker < workers(); ++worker) {
      fibers.push_back(runtime().spawn({.worker = worker}, [&, worker] {
        for (int round = 0; round < 4; ++round) {
          EXPECT_OK(this_fiber::sleep_for(1ms));
          std::this_thread::sleep_for((1 + worker + (3 * round)) * 1ms);
        }
        --staying;
      }));
      for (int index = 0; index < 3; ++index) {
        fibers.push_back(runtime().spawn({.worker = worker}, [&] {
          for (; staying > 0; ++expected) {
            const std::lock_guard guard(lock);
            const int seen = total;
            stagger(seen);
            total = seen + 1;
          }
        }));
      }
    }
    join_all(fibers);
    EXPECT_EQ(total, expected);
  }

  std::mutex order_mutex_;
  std::vector<int> order_;  // The workers of those that have had the lock.
};
INSTANTIATE_TEST_SUITE_P(, HandoffTest, ::testing::ValuesIn(configs({3})),
                         ::testing::PrintToStringParamName());

TEST_P(HandoffTest, WaitersOnWorkersThatAreStuckBeforeTheUnlockAreOvertaken) {
  expect_waiters_on_stuck_workers_to_be_overtaken<Mutex>();
  expect_waiters_on_stuck_workers_to_be_overtaken<SharedMutex>();
}

TEST_P(HandoffTest, AWaiterWhoseWorkerGetsStuckAfterTheUnlockIsOvertaken) {
  expect_a_worker_that_gets_stuck_after_the_unlock_to_be_overtaken<Mutex>();
  expect_a_worker_that_gets_stuck_after_the_unlock_to_be_overtaken<SharedMutex>();
}

TEST_P(HandoffTest, LocksStillExcludeWhileHandoffsAreRevoked) {
  expect_exclusion_while_workers_come_and_go<Mutex>();
  expect_exclusion_while_workers_come_and_go<SharedMutex>();
}

TEST_P(HandoffTest, AMutexThatWasHandedOverIsTakenBackForALaterWaiter) {
  Mutex mutex;
  std::unique_lock held(mutex);
  Fiber<> loser = queue_on(0, mutex);
  {
    const StuckWorker stuck(runtime(), 0);
    held.unlock();
    held.lock();
  }
  settle();
  {
    const StuckWorker stuck(runtime(), 0);
    held.unlock();
    EXPECT_FALSE(mutex.try_lock());  // It has been handed over.
    queue_on(1, mutex).join();
  }
  loser.join();
  EXPECT_EQ(order_, (std::vector{1, 0}));
}

TEST_P(HandoffTest, AStreamsWritersKeepTheirOrderHoweverLongAWorkerIsStuck) {
  auto streams = MemoryStream::pair(4);
  MemoryStream& near = streams.first;
  MemoryStream& far = streams.second;
  const auto write = [&near](const char* text) {
    return [&near, text] { EXPECT_OK(near.write_all(text)); };
  };
  const Fiber<> first = start_on(2, write("too long"));
  const Fiber<> second = start_on(0, write("!"));
  const Fiber<> third = start_on(1, write("?"));
  std::string got(10, ' ');
  {
    const StuckWorker stuck(runtime(), 0);
    EXPECT_OK(far.read_exact({got.data(), 8}));
    std::this_thread::sleep_for(20ms);
  }
  EXPECT_OK(far.read_exact({got.data() + 8, 2}));
  EXPECT_EQ(got, "too long!?");
}

TEST_P(HandoffTest, AWriterOvertakesReadersThatCannotRunAndTheyKeepTheirPlace) {
  SharedMutex mutex;
  Event inside;
  Event done;
  std::unique_lock held(mutex);
  Fiber<> reader = queue_on<std::shared_lock>(0, mutex);
  Fiber<> another_reader = queue_on<std::shared_lock>(0, mutex);
  Fiber<> writer = start_on(1, [&] {
    const std::lock_guard guard(mutex);
    inside.set();
    EXPECT_OK(done.wait());
  });
  Fiber<> later_writer;
  {
    const StuckWorker stuck(runtime(), 0);
    held.unlock();
    EXPECT_OK(inside.wait());
    later_writer = queue_on(2, mutex);
  }
  settle();
  EXPECT_TRUE(order_.empty());
  const StuckWorker stuck(runtime(), 2);
  done.set();
  reader.join();
  another_reader.join();
  EXPECT_EQ(order_, (std::vector{0, 0}));
}

TEST_P(HandoffTest, ACallerOfCallOnceDoesNotWaitForOneOnAStuckWorker) {
  OnceFlag flag;
  Event go;
  const auto call = [&] { call_once(flag, [&] { EXPECT_OK(go.wait()); }); };
  const Fiber<> first = start_on(2, call);
  const Fiber<> second = start_on(0, call);
  Fiber<> third = start_on(1, call);
  const StuckWorker stuck(runtime(), 0);
  go.set();
  third.join();
}

TEST_P(HandoffTest, ANotifiedWaiterGetsTheLockBackAheadOfOneOnAStuckWorker) {
  Mutex mutex;
  ConditionVariable condition;
  const auto wait = [&] {
    std::unique_lock lock(mutex);
    EXPECT_OK(condition.wait(lock));
    order_.push_back(this_fiber::worker());
  };
  const Fiber<> first = start_on(0, wait);
  Fiber<> second = start_on(1, wait);
  std::unique_lock held(mutex);
  for (int each = 0; each < 2; ++each) {
    condition.notify_one();
    settle();
  }
  const StuckWorker stuck(runtime(), 0);
  held.unlock();
  second.join();
  EXPECT_EQ(order_, std::vector{1});
}

TEST(BorrowedThreadHandoffTest, AThreadThatIsKeptByAFiberOfItsWorkerIsOvertaken) {
  Runtime runtime({.workers = 2, .use_caller = true});
  Mutex mutex;
  Event held;
  Event go;
  Gate overtaken;
  bool thread_was_first = false;
  const Fiber<> other = runtime.spawn({.worker = 1}, [&] {
    mutex.lock();
    held.set();
    EXPECT_OK(go.wait());
    const Fiber<> later = spawn({.worker = 1}, [&] {
      const std::lock_guard guard(mutex);
      EXPECT_FALSE(thread_was_first);
      overtaken.open();
    });
    this_fiber::yield();
    mutex.unlock();
  });
  ASSERT_OK(held.wait());
  // This runs once the thread waits for the mutex.
  const Fiber<> keeper = runtime.spawn({.worker = 0}, [&] {
    go.set();
    overtaken.block_until_open();
  });
  const std::lock_guard guard(mutex);
  thread_was_first = true;
}

// The Monitor's part is played here, with made-up times.
TEST(HandoffListTest, OneIsRevokedOnlyIfThatHelpsAndEachTimeAfterTwiceAsLong) {
  struct Counting final : detail::Handoff {
    Counting(detail::SpinLock& lock, const detail::WaitList& others)
        : Handoff(lock, others, Order::any) {}
    void revoke(detail::WakeList& /*next*/) override { ++revocations; }
    int revocations = 0;
  };
  detail::WaitNode elsewhere(detail::Waiter::current());
  Runtime({.workers = 1}).run([&] {
    const detail::Worker& worker = *detail::Worker::current();
    detail::SpinLock lock;
    detail::WaitList others;
    detail::HandoffList list;
    Counting handoff(lock, others);
    handoff.expect(&list);

    detail::WaitNode on_the_same_worker(detail::Waiter::current());
    others.push(on_the_same_worker);
    handoff.begin();
    EXPECT_FALSE(list.revoke_overdue(worker, 1h));
    EXPECT_TRUE(handoff.take_up());

    others.push(elsewhere);
    EXPECT_FALSE(list.revoke_overdue(worker, 1h));
    for (const auto patience : {0ms, 1ms, 2ms, 4ms, 8ms}) {
      handoff.begin();
      EXPECT_FALSE(list.revoke_overdue(worker, patience - 1ns));
      EXPECT_TRUE(list.revoke_overdue(worker, patience));
      EXPECT_FALSE(handoff.take_up());
    }
    EXPECT_EQ(handoff.revocations, 5);
  });
}

}  // namespace
}  // namespace fiberio::test
