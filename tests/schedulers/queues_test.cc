#include <sys/resource.h>

#include <array>
#include <atomic>
#include <thread>
#include <vector>

#include <gtest/gtest.h>

#include <fiberio/schedulers/shared_queue.h>
#include <fiberio/schedulers/worker_queue.h>

#include "support/scale.h"

namespace fiberio::test {
namespace {

struct Item final : Runnable {
  int times_taken = 0;  // Plain, so that TSan checks the queue's ordering.
};

TEST(SharedQueueTest, FibersLeaveInArrivalOrder) {
  std::array<Item, 3> items;
  SharedQueue queue;
  EXPECT_TRUE(queue.empty());
  for (Item& item : items) queue.push(item);
  EXPECT_EQ(queue.size(), 3U);
  for (Item& item : items) EXPECT_EQ(queue.pop(), &item);
  EXPECT_EQ(queue.pop(), nullptr);
}

TEST(SharedQueueTest, TicketsRiseAndTheFrontOneIsPublished) {
  std::array<Item, 2> items;
  SharedQueue queue;
  for (Item& item : items) {
    const auto next = queue.next_ticket();
    queue.push(item);
    EXPECT_EQ(item.ticket(), next);
  }
  EXPECT_LT(items[0].ticket(), items[1].ticket());
  for (const Item& item : items) {
    EXPECT_EQ(queue.front_ticket(), item.ticket());
    queue.pop();
  }
  EXPECT_EQ(queue.front_ticket(), SharedQueue::kNoTicket);
}

TEST(SharedQueueTest, AThiefTakesTheOlderHalf) {
  std::array<Item, 6> items;
  SharedQueue victim;
  SharedQueue thief;
  for (Item& item : items) victim.push(item);
  EXPECT_EQ(thief.steal_from(victim), items.data());
  EXPECT_EQ(thief.pop(), &items[1]);
  EXPECT_EQ(thief.pop(), &items[2]);
  EXPECT_TRUE(thief.empty());
  EXPECT_EQ(victim.size(), 3U);
  EXPECT_EQ(victim.pop(), &items[3]);
}

TEST(SharedQueueTest, AThiefTakesALoneFiber) {
  Item item;
  SharedQueue victim;
  SharedQueue thief;
  victim.push(item);
  EXPECT_EQ(thief.steal_from(victim), &item);
  EXPECT_EQ(thief.steal_from(victim), nullptr);
}

TEST(SharedQueueTest, AThiefTakesAtMost256) {
  std::vector<Item> items(1000);
  SharedQueue victim;
  SharedQueue thief;
  for (Item& item : items) victim.push(item);
  EXPECT_NE(thief.steal_from(victim), nullptr);
  EXPECT_EQ(thief.size(), 255U);
  EXPECT_EQ(victim.size(), 744U);
}

TEST(SharedQueueTest, WithdrawFindsAFiberOnlyWhileItIsQueued) {
  std::array<Item, 4> items;
  SharedQueue victim;
  SharedQueue thief;
  EXPECT_FALSE(SharedQueue::withdraw(items[0]));
  for (Item& item : items) victim.push(item);
  EXPECT_EQ(thief.steal_from(victim), items.data());

  EXPECT_FALSE(SharedQueue::withdraw(items[0]));
  EXPECT_TRUE(SharedQueue::withdraw(items[1]));
  EXPECT_TRUE(SharedQueue::withdraw(items[2]));
  EXPECT_FALSE(SharedQueue::withdraw(items[2]));
  EXPECT_TRUE(thief.empty());
  EXPECT_EQ(victim.pop(), &items[3]);
}

TEST(SharedQueueTest, RacingPopsStealsAndWithdrawalsTakeEachFiberOnce) {
  std::vector<Item> items(scaled(100'000));
  std::array<SharedQueue, 2> queues;
  std::atomic<std::size_t> left = items.size();
  const auto take = [&](Runnable* fiber) {
    if (fiber == nullptr) return std::this_thread::yield();
    ++static_cast<Item*>(fiber)->times_taken;
    --left;
  };
  const auto work = [&](int own) {
    while (left > 0) {
      Runnable* fiber = queues[own].pop();
      take(fiber != nullptr ? fiber : queues[own].steal_from(queues[1 - own]));
    }
  };
  {
    const std::jthread first(work, 0);
    const std::jthread second(work, 1);
    for (std::size_t i = 0; i < items.size(); ++i) {
      queues[0].push(items[i]);
      if (i % 3 == 0 && SharedQueue::withdraw(items[i / 3 * 2])) take(&items[i / 3 * 2]);
    }
  }
  for (const Item& item : items) ASSERT_EQ(item.times_taken, 1);
}

TEST(WorkerQueueTest, RotateAndPopOwnLeaveWhatOthersPushedToPop) {
  std::array<Item, 3> items;
  WorkerQueue queue;
  EXPECT_EQ(queue.rotate(items[0]), items.data());
  queue.push(items[1], true);
  EXPECT_EQ(queue.rotate(items[0]), &items[1]);
  EXPECT_FALSE(queue.has_mail());
  queue.push(items[2], false);
  EXPECT_TRUE(queue.has_mail());
  EXPECT_EQ(queue.rotate(items[1]), nullptr);
  EXPECT_EQ(queue.pop_own(), items.data());
  EXPECT_EQ(queue.pop_own(), nullptr);
  EXPECT_EQ(queue.pop(), &items[2]);
}

TEST(WorkerQueueTest, FrontShowsWhatPopWillReturn) {
  std::array<Item, 2> items;
  WorkerQueue queue;
  EXPECT_EQ(queue.front(), nullptr);
  for (Item& item : items) queue.push(item, /*from_owner=*/true);
  EXPECT_EQ(queue.front(), items.data());
  queue.pop();
  EXPECT_EQ(queue.pop(), &items[1]);
  EXPECT_EQ(queue.pop(), nullptr);
}

TEST(WorkerQueueTest, ABusyOwnerDoesNotStarveItsInbox) {
  Item own;
  Item posted;
  WorkerQueue queue;
  queue.push(own, /*from_owner=*/true);
  queue.push(posted, /*from_owner=*/false);
  EXPECT_EQ(queue.pop(), &own);
  queue.push(own, /*from_owner=*/true);
  EXPECT_EQ(queue.pop(), &posted);
}

TEST(WorkerQueueTest, EachPostersFibersArriveOnceAndInOrder) {
  constexpr int kPosters = 3;
  constexpr int kEach = scaled(30'000);
  std::vector<Item> items(std::size_t{kPosters} * kEach);
  WorkerQueue queue;
  std::array<std::jthread, kPosters> posters;
  for (int poster = 0; poster < kPosters; ++poster) {
    posters[poster] = std::jthread([&, poster] {
      for (int i = 0; i < kEach; ++i) queue.push(items[poster * kEach + i], /*from_owner=*/false);
    });
  }
  std::array<int, kPosters> next = {};
  for (std::size_t taken = 0; taken < items.size(); ++taken) {
    Runnable* fiber = nullptr;
    while ((fiber = queue.pop()) == nullptr) std::this_thread::yield();
    const auto index = static_cast<Item*>(fiber) - items.data();
    ASSERT_EQ(index % kEach, next[index / kEach]++);
  }
  EXPECT_EQ(queue.pop(), nullptr);
}

// A yield gives no turn to a holder of lower priority, so the waiter has to leave the processor.
TEST(SpinLockTest, AWaiterSleepsWhileTheHolderIsHeldUp) {
  const auto others_sleeps = [] {
    rusage all = {};
    rusage own = {};
    getrusage(RUSAGE_SELF, &all);
    getrusage(RUSAGE_THREAD, &own);
    return all.ru_nvcsw - own.ru_nvcsw;
  };
  const auto before = others_sleeps();
  detail::SpinLock lock;
  detail::SpinGuard held(lock);
  std::atomic<bool> got_it = false;
  std::thread waiter([&] {
    const detail::SpinGuard guard(lock);
    got_it = true;
  });
  EXPECT_TRUE(eventually([&] { return others_sleeps() > before + 500; }));
  EXPECT_FALSE(got_it);
  held.unlock();
  waiter.join();
  EXPECT_TRUE(got_it);
}

}  // namespace
}  // namespace fiberio::test
