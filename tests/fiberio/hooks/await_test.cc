// What the hooks know of a fiber, as coroutines and loops of tries use it.

#include <unistd.h>

#include <mutex>

#include <fiberio/hooks.h>

#include "support/behaviour.h"
#include "support/coroutines.h"

namespace fiberio::test {
namespace {

TEST(HookedAwait, ACoroutineKeepsTheHooksOfTheFiberThatItLeft) {
  const auto task = [](Future<> future) -> Lazy<bool> {
    (void)co_await std::move(future);
    bool has_run = false;
    const Fiber<> other = spawn([&] { has_run = true; });
    usleep(1);
    co_return has_run;
  };
  Runtime runtime({.workers = 1});
  const auto sleep_parks_later = [&] {
    Promise<> promise;
    const Fiber<bool> setter = spawn({.hooks = false}, [&] { return promise.set_value(); });
    return sync_wait(task(promise.get_future()));
  };
  EXPECT_TRUE(runtime.spawn({.hooks = true}, sleep_parks_later).join());
  EXPECT_FALSE(runtime.run(sleep_parks_later));
}

TEST(HookedTries, UnderAThreadsLockTheyLetNobodyElseRun) {
  Runtime({.workers = 1, .hooks = true}).run([] {
    Semaphore empty(0);
    std::mutex mutex;
    bool has_run = false;
    const Fiber<> other = spawn([&] { has_run = true; });
    const std::lock_guard guard(mutex);
    for (int tries = 0; tries < 5000; ++tries) ASSERT_FALSE(empty.try_acquire());
    EXPECT_FALSE(has_run);
  });
}

}  // namespace
}  // namespace fiberio::test
