#include <atomic>
#include <memory>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

#include "races.h"
#include "support/behaviour.h"

namespace fiberio::test {
namespace {

FIBERIO_BEHAVIOUR_SUITE(SemaphoreTest);

int take_all(Semaphore& semaphore) {
  int permits = 0;
  while (semaphore.try_acquire()) ++permits;
  return permits;
}

TEST(SemaphoreOnAThreadTest, ItCountsPermits) {
  Semaphore semaphore(2);
  EXPECT_OK(semaphore.acquire());
  semaphore.release(0);
  semaphore.release(3);
  EXPECT_EQ(take_all(semaphore), 4);
}

TEST(SemaphoreOnAThreadTest, ANegativeCountIsRefused) {
  EXPECT_THROW(Semaphore(-1), std::invalid_argument);
}

TEST(PermitTest, ItIsGivenBackOnceWhetherReleasedOverwrittenOrDestroyed) {
  Semaphore semaphore(3);
  {
    Semaphore::Permit released = semaphore.acquire_permit().value();
    Semaphore::Permit overwritten = semaphore.try_acquire_permit();
    Semaphore::Permit moved = semaphore.try_acquire_permit();
    EXPECT_FALSE(semaphore.try_acquire_permit());
    released.release();
    released.release();
    EXPECT_FALSE(released);
    overwritten = std::move(moved);
    EXPECT_TRUE(overwritten);
    EXPECT_EQ(take_all(semaphore), 2);
  }
  EXPECT_EQ(take_all(semaphore), 1);
}

TEST_P(SemaphoreTest, APermitCanBeMovedToAnotherFiber) {
  Semaphore semaphore(1);
  auto holder =
      runtime().spawn([permit = semaphore.acquire_permit().value()] { return sleep_for_ever(); });
  EXPECT_FALSE(semaphore.try_acquire());
  holder.cancel();
  EXPECT_OK(semaphore.acquire());
}

TEST_P(SemaphoreTest, NoPermitObjectIsLostOrDoubledUnderTimeoutAndCancel) {
  Semaphore semaphore(2);
  std::atomic<int> holders = 0;
  const auto hold = [&] {
    const absl::StatusOr<Semaphore::Permit> permit = semaphore.acquire_permit();
    if (!permit.ok()) return;
    EXPECT_LE(++holders, 2);
    this_fiber::yield();
    --holders;
  };
  compete_under_interruption(runtime(), hold, hold);
  EXPECT_EQ(take_all(semaphore), 2);
}

TEST_P(SemaphoreTest, AnInterruptedAcquireLeavesThePermit) {
  Semaphore semaphore(1);
  runtime().run([&] {
    const Timeout timeout(0s);
    EXPECT_TIMED_OUT(semaphore.acquire());
  });
  EXPECT_EQ(take_all(semaphore), 1);
}

TEST_P(SemaphoreTest, PermitsGoToWaitersInArrivalOrderPassingOverThoseThatLeft) {
  Semaphore semaphore(0);
  std::vector<Fiber<absl::Status>> waiters(5);
  for (auto& waiter : waiters) {
    waiter = runtime().spawn([&] { return semaphore.acquire(); });
    settle();
  }
  waiters[1].cancel();
  EXPECT_CANCELLED(waiters[1].join());

  semaphore.release();
  EXPECT_FALSE(semaphore.try_acquire());
  EXPECT_OK(waiters[0].join());
  semaphore.release(2);
  EXPECT_OK(waiters[2].join());
  EXPECT_OK(waiters[3].join());
  semaphore.release(3);
  EXPECT_OK(waiters[4].join());
  EXPECT_EQ(take_all(semaphore), 2);
}

TEST_P(SemaphoreTest, AWaiterWhoseTimeoutIsResetKeepsItsPlace) {
  Semaphore semaphore(0);
  std::atomic<Timeout*> shared = nullptr;
  auto first = runtime().spawn([&] {
    Timeout timeout(2h);
    shared = &timeout;
    return semaphore.acquire();
  });
  settle();
  const auto second = runtime().spawn([&] { return semaphore.acquire(); });
  settle();
  shared.load()->reset(1h);
  settle();
  semaphore.release();
  EXPECT_OK(first.join());
}

TEST_P(SemaphoreTest, OnePermitExcludesFibersAndThreadsFromEachOther) {
  constexpr int kRounds = scaled(500);
  Semaphore semaphore(1);
  int total = 0;
  const auto add = [&] {
    for (int round = 0; round < kRounds; ++round) {
      ASSERT_OK(semaphore.acquire());
      const int seen = total;
      if (round % 8 == 0) this_fiber::yield();
      total = seen + 1;
      semaphore.release();
    }
  };
  std::vector<Fiber<>> fibers(9);
  for (Fiber<>& fiber : fibers) fiber = runtime().spawn(add);
  add();
  join_all(fibers);
  EXPECT_EQ(total, 10 * kRounds);
}

TEST_P(SemaphoreTest, NoPermitIsLostOrInventedWhenReleaseRacesWithTimeoutAndCancel) {
  const int permits = rounds_of(3000);
  Semaphore semaphore(0);
  std::atomic<int> acquired = 0;
  const auto compete = [&] {
    for (int attempt = 0; this_fiber::check().ok(); ++attempt) {
      const Timeout timeout(20us + attempt % 8 * 20us);
      if (semaphore.acquire().ok()) ++acquired;
    }
  };
  std::jthread thread([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const Timeout timeout(50us);
      if (semaphore.acquire().ok()) ++acquired;
    }
  });
  runtime().run([&] {
    std::vector<Fiber<>> competitors(4);
    for (int permit = 0; permit < permits; ++permit) {
      const Fiber<> former = std::exchange(competitors[permit % 4], spawn(compete));
      EXPECT_OK(this_fiber::sleep_for(permit % 5 * 10us));
      semaphore.release();
    }
  });
  thread.request_stop();
  thread.join();
  EXPECT_EQ(acquired + take_all(semaphore), permits);
}

TEST_P(SemaphoreTest, ItMayBeDestroyedAsSoonAsItsLastAcquireReturns) {
  const auto acquire_and_destroy = [this] {
    for (int round = 0; round < scaled(1000); ++round) {
      auto semaphore = std::make_unique<Semaphore>(0);
      const Fiber<> releaser = runtime().spawn([raw = semaphore.get()] { raw->release(2); });
      ASSERT_OK(semaphore->acquire());
      semaphore.reset();
    }
  };
  acquire_and_destroy();
  runtime().run(acquire_and_destroy);
}

}  // namespace
}  // namespace fiberio::test
