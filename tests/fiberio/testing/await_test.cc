// Coroutines, waits under any lock and loops of tries, under every schedule that explore finds.

#include <mutex>
#include <shared_mutex>

#include <fiberio/testing.h>

#include "support/behaviour.h"
#include "support/coroutines.h"

namespace fiberio::test {
namespace {

Lazy<absl::Status> await_twice(SharedFuture<> first, SharedFuture<> second) {
  const absl::Status status = co_await first;
  if (!status.ok()) co_return status;
  co_return co_await second;
}

TEST(SimulatedAwait, ATaskEndsByItsFuturesOrByItsWaitersCancellation) {
  int kept = 0;
  int cancelled = 0;
  EXPECT_OK(testing::explore(300, [&] {
    Promise<> first;
    Promise<> second;
    auto waiter = spawn([&] {
      return sync_wait(await_twice(first.get_future().share(), second.get_future().share()));
    });
    const auto setter = spawn([&] { return first.set_value() && second.set_value(); });
    this_fiber::yield();
    waiter.cancel();
    const absl::Status status = waiter.join();
    ++(status.ok() ? kept : cancelled);
    return absl::IsCancelled(status) ? absl::OkStatus() : status;
  }));
  EXPECT_GT(kept, 0);
  EXPECT_GT(cancelled, 0);
}

TEST(SimulatedAwait, ATaskThatWaitsForEverIsADeadlockThatUnwinds) {
  absl::Status ended;
  const absl::Status status = testing::explore(1, [&] {
    Promise<> never;
    const SharedFuture<> future = never.get_future().share();
    ended = sync_wait(await_twice(future, future));
    return absl::OkStatus();
  });
  EXPECT_MENTIONS(status, "deadlock");
  EXPECT_CANCELLED(ended);
}

TEST(SimulatedAwait, ALoopOfTriesAndAWaitUnderASharedLockAlwaysEnd) {
  EXPECT_OK(testing::explore(300, [] {
    SharedMutex mutex;
    ConditionVariable changed;
    bool is_set = false;
    auto reader = spawn([&] {
      std::shared_lock lock(mutex);
      if (absl::Status slept = this_fiber::sleep_for(1ms); !slept.ok()) return slept;
      return changed.wait(lock, [&] { return is_set; });
    });
    while (!mutex.try_lock()) {
    }
    is_set = true;
    mutex.unlock();
    changed.notify_one();
    return reader.join();
  }));
}

}  // namespace
}  // namespace fiberio::test
