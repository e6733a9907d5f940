// What a fiber knows of its request and of itself.

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <sstream>
#include <stop_token>
#include <string>
#include <thread>
#include <unordered_set>

#include "support/behaviour.h"

namespace fiberio::test {
namespace {

FIBERIO_SUITE_WITH_WORKERS(Inherited, 1, 2);

TEST_P(Inherited, AValueReachesChildrenGrandchildrenAndOffloadedCalls) {
  InheritedLocal<std::string> trace;
  InheritedLocal<int> depth;
  BlockingPool pool(1);
  const auto read = [&] { return trace.get() + std::to_string(*depth); };
  EXPECT_EQ(read(), "0");
  trace.set("a");
  runtime().run([&] {
    depth.set(1);
    EXPECT_EQ(spawn([&] { return spawn({.name = "grandchild"}, read).join(); }).join(), "a1");
    EXPECT_EQ(offload(read), "a1");
    EXPECT_EQ(pool.run([&] { return runtime().run(read); }).value(), "a1");
    EXPECT_OK(with_scope([&](Scope& scope) { scope.spawn([&] { EXPECT_EQ(read(), "a1"); }); }));
  });
  EXPECT_EQ(offload(read), "a0");
}

TEST_P(Inherited, ASetChangesNothingForAParentASiblingOrAnEarlierChild) {
  InheritedLocal<int> value;
  BlockingPool pool(1);
  runtime().run([&] {
    value.set(1);
    Event changed;
    Fiber<int> earlier = spawn([&] { return changed.wait().ok() ? *value : -1; });
    spawn([&] { value.set(2); }).join();
    EXPECT_OK(pool.run([&] {
      EXPECT_OK(pool.run([&] { value.set(3); }));
      EXPECT_EQ(*value, 1);
      value.set(4);
    }));
    EXPECT_EQ(spawn([&] { return *value; }).join(), 1);
    value.set(5);
    changed.set();
    EXPECT_EQ(earlier.join(), 1);
  });
  EXPECT_EQ(pool.run([&] { return *value; }).value(), 0);
}

TEST_P(Inherited, ACallbackStartsWithNone) {
  InheritedLocal<int> value;
  Promise<int> seen;
  runtime().run([&] {
    value.set(1);
    EXPECT_OK(post(Runtime::current(), 0, [&] { seen.set_value(*value); }));
  });
  EXPECT_EQ(seen.get_future().get().value(), 0);
}

TEST_P(Inherited, AValueLivesUntilItsLastHolderEnds) {
  InheritedLocal<std::shared_ptr<int>> value;
  std::weak_ptr<int> watched;
  Event release;
  Fiber<int> child;
  std::thread([&] {
    value.set(std::make_shared<int>(7));
    watched = *value;
    offload([] {});
    child = runtime().spawn([&] { return release.wait().ok() ? **value : -1; });
  }).join();
  EXPECT_FALSE(watched.expired());
  release.set();
  EXPECT_EQ(child.join(), 7);
  EXPECT_TRUE(watched.expired());
}

FIBERIO_SUITE_WITH_WORKERS(StopToken, 1, 2);

// It keeps the worker, as code that knows nothing of fibers would.
void block_until_stopped(const std::stop_token& token) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait(lock, token, [] { return false; });
}

TEST_P(StopToken, HasStoppedOnceCancelHasReturned) {
  Promise<std::stop_token> given;
  Fiber<> fiber = runtime().spawn([&] {
    const absl::Status status = with_scope([&](Scope& scope) {
      scope.spawn([&] {
        const std::stop_token token = this_fiber::stop_token();
        EXPECT_EQ(token, this_fiber::stop_token());
        given.set_value(token);
        block_until_stopped(token);
        EXPECT_CANCELLED(this_fiber::check());
      });
    });
    EXPECT_CANCELLED(status);
  });
  const std::stop_token token = given.get_future().get().value();
  EXPECT_FALSE(token.stop_requested());
  fiber.cancel();
  EXPECT_TRUE(token.stop_requested());
}

TEST_P(StopToken, StopsAtADeadlineThoughTheWorkerIsKept) {
  runtime().run([] {
    Timeout timeout(1h);
    const std::stop_token token = this_fiber::stop_token();
    timeout.reset(2h);
    EXPECT_FALSE(token.stop_requested());
    timeout.reset(1ms);
    block_until_stopped(token);
    EXPECT_TRUE(timeout.expired());
    timeout.reset(1h);
    EXPECT_FALSE(this_fiber::stop_token().stop_requested());
  });
  const Timeout timeout(1ms);
  block_until_stopped(this_fiber::stop_token());
}

TEST_P(StopToken, IsNeverBehindAWaitThatHasFailed) {
  runtime().run([] {
    for (int round = 0; round < 20; ++round) {
      const Timeout timeout(round * 10us);
      const std::stop_token token = this_fiber::stop_token();
      EXPECT_FALSE(sleep_for_ever().ok());
      EXPECT_TRUE(token.stop_requested());
    }
  });
}

TEST_P(StopToken, ACallbackMayTakeTheLockOfAConditionWait) {
  runtime().run([] {
    for (int round = 0; round < 20; ++round) {
      std::mutex mutex;
      ConditionVariable never;
      bool has_stopped = false;
      const Pin pin;
      const Timeout timeout(round * 10us);
      {
        const std::stop_callback callback(this_fiber::stop_token(), [&] {
          const std::lock_guard guard(mutex);
          has_stopped = true;
        });
        std::unique_lock lock(mutex);
        EXPECT_FALSE(never.wait(lock).ok());
      }
      EXPECT_TRUE(has_stopped);
    }
  });
}

TEST(ConditionWithAThreadsLock, ItNeverYieldsWithTheLockHeld) {
  Runtime({.workers = 1}).run([] {
    ConditionVariable condition;
    bool is_held = false;
    bool has_run = false;
    struct Noted {
      void lock() { *is_held = true; }
      void unlock() { *is_held = false; }
      bool* is_held;
    } noted = {&is_held};
    Fiber<> other = spawn([&] {
      has_run = true;
      EXPECT_FALSE(is_held);
    });
    while (!has_run) {
      std::unique_lock lock(noted);
      EXPECT_OK(condition.wait(lock, [] { return true; }));
    }
  });
}

TEST_P(StopToken, FollowsOnlyWhatAWaitInItsBlockWould) {
  runtime().run([] {
    const std::stop_token outer = this_fiber::stop_token();
    std::stop_token ended;
    {
      const Timeout timeout(1h);
      ended = this_fiber::stop_token();
    }
    const absl::Status status = with_scope([&](Scope& scope) {
      const std::stop_token inner = this_fiber::stop_token();
      const Shield shield;
      const std::stop_token shielded = this_fiber::stop_token();
      // A callback may use the runtime, since it runs under none of its locks.
      bool was_called = false;
      const std::stop_callback callback(inner, [&] {
        scope.cancel();
        was_called = true;
      });
      scope.cancel();
      EXPECT_TRUE(was_called);
      EXPECT_FALSE(shielded.stop_requested());
    });
    EXPECT_OK(status);
    EXPECT_FALSE(outer.stop_requested());
    EXPECT_FALSE(ended.stop_possible());
  });
}

TEST_P(StopToken, StopsWhenTheRuntimeIsDestroyed) {
  Event started;
  runtime()
      .spawn([&] {
        const std::stop_token token = this_fiber::stop_token();
        started.set();
        block_until_stopped(token);
      })
      .detach();
  EXPECT_OK(started.wait());
  destroy_runtime();
}

TEST_P(StopToken, SurvivesCancellationsThatRaceWithTheEndsOfItsBlocks) {
  for (int round = 0; round < 20; ++round) {
    Event started;
    Fiber<> fiber = runtime().spawn([&] {
      started.set();
      for (bool has_stopped = false; !has_stopped;) {
        const Timeout timeout(1h);
        has_stopped = this_fiber::stop_token().stop_requested();
      }
      EXPECT_CANCELLED(this_fiber::check());
    });
    EXPECT_OK(started.wait());
  }
}

TEST(Identity, NoTwoFibersHaveOneId) {
  std::unordered_set<FiberId> ids = {this_fiber::id(), Fiber<>().id()};
  EXPECT_EQ(ids, std::unordered_set{FiberId()});
  for (int round = 0; round < 2; ++round) {
    Runtime({.workers = 2}).run([&] {
      EXPECT_TRUE(ids.insert(this_fiber::id()).second);
      for (int count = 0; count < 1100; ++count) {
        Fiber<FiberId> child = spawn(this_fiber::id);
        const FiberId own = child.join();
        EXPECT_EQ(child.id(), own);
        EXPECT_TRUE(ids.insert(own).second);
      }
    });
  }
  EXPECT_EQ((std::ostringstream() << FiberId(17)).str(), "17");
}

// Checks that the caller's frame is inside the bounds, and returns their size.
std::size_t size_of_own_stack() {
  const std::span<std::byte> bounds = this_fiber::stack_bounds();
  const auto* frame = static_cast<const std::byte*>(__builtin_frame_address(0));
  EXPECT_TRUE(bounds.data() < frame && frame < bounds.data() + bounds.size());
  return bounds.size();
}

TEST(Identity, StackBoundsAreThoseOfTheStackInUse) {
  constexpr std::size_t kSize = std::size_t{128} * 1024;
  EXPECT_GT(size_of_own_stack(), kSize);
  Runtime runtime({.workers = 1});
  runtime
      .spawn(
          {.stack_size = kSize},
          [&] {
            EXPECT_GE(size_of_own_stack(), kSize);
            EXPECT_LT(size_of_own_stack(), 2 * kSize);
            *static_cast<volatile std::byte*>(this_fiber::stack_bounds().data()) = {};  // No guard.
            Coroutine([&] { EXPECT_GT(size_of_own_stack(), 0); }).resume();
          })
      .join();
}

}  // namespace
}  // namespace fiberio::test
