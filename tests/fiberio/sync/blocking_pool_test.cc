#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <stdexcept>
#include <system_error>
#include <thread>
#include <vector>

#include "support/behaviour.h"
#include "support/gate.h"

namespace fiberio::test {
namespace {

// Keeps one of a pool's threads for as long as it exists.
class SlowCall {
 public:
  explicit SlowCall(BlockingPool& pool)
      : caller_([this, &pool] {
          EXPECT_OK(pool.run([this] {
            started_.open();
            released_.block_until_open();
          }));
        }) {
    started_.block_until_open();
  }
  SlowCall(const SlowCall&) = delete;
  SlowCall& operator=(const SlowCall&) = delete;
  ~SlowCall() { released_.open(); }

 private:
  Gate started_;
  Gate released_;
  std::jthread caller_;
};

FIBERIO_SUITE_WITH_WORKERS(BlockingPools, 1, 2);

TEST_P(BlockingPools, RunReturnsTheResultOrRethrows) {
  BlockingPool pool(2);
  runtime().run([&] {
    EXPECT_EQ(*pool.run([] { return std::make_unique<int>(7); }).value(), 7);
    EXPECT_OK(pool.run([] {}));
    EXPECT_CODE(pool.run([] { return absl::NotFoundError("row"); }), kNotFound);
    EXPECT_CODE(pool.run([] { return absl::StatusOr<int>(absl::NotFoundError("row")); }).value(),
                kNotFound);
    // It is the call's own, and must not be taken for a failure to start a thread.
    const auto fail = [] { throw std::system_error(EIO, std::generic_category(), "the disk"); };
    EXPECT_MENTIONS(what_is_thrown<std::system_error>([&] { pool.run(fail).IgnoreError(); }),
                    "the disk");
  });
}

TEST_P(BlockingPools, AFullPoolHoldsUpNeitherOffloadNorAnotherPool) {
  BlockingPool full(1);
  BlockingPool other(1);
  const SlowCall slow(full);
  std::vector<Fiber<absl::Status>> queued(100);
  for (auto& fiber : queued) fiber = runtime().spawn([&] { return full.run([] {}); });
  settle();
  EXPECT_EQ(runtime().run([] { return offload([] { return 1; }); }), 1);
  EXPECT_EQ(runtime().run([&] { return other.run([] { return 2; }); }).value(), 2);
}

TEST_P(BlockingPools, AQueuedCallIsDroppedWhenItsCallerIsInterrupted) {
  BlockingPool pool(1);
  {
    const SlowCall slow(pool);
    const auto call_with_timeout = [&] {
      const Timeout timeout(1ms);
      return pool.run([] { ADD_FAILURE(); });
    };
    EXPECT_TIMED_OUT(runtime().run(call_with_timeout));
    EXPECT_TIMED_OUT(call_with_timeout());

    std::function<void()> call = [] { ADD_FAILURE(); };
    auto fiber = runtime().spawn([&] { return pool.run(std::move(call)); });
    settle();
    fiber.cancel();
    const absl::Status status = fiber.join();
    EXPECT_CANCELLED(status);
    EXPECT_MENTIONS(status, "BlockingPool");
    EXPECT_NE(call, nullptr);

    runtime().spawn([&] { EXPECT_CANCELLED(pool.run(call)); }).detach();
    settle();
    destroy_runtime();
  }
  EXPECT_OK(pool.run([] {}));  // Anything left in the queue would have run before this.
}

TEST_P(BlockingPools, ItIsDroppedEvenIfItsCallerCannotRunBeforeAThreadIsFree) {
  BlockingPool pool(1);
  std::optional<SlowCall> slow(pool);
  auto fiber = runtime().spawn({.worker = 0}, [&] { return pool.run([] { ADD_FAILURE(); }); });
  settle();
  {
    const StuckWorker stuck(runtime(), 0);
    fiber.cancel();
    slow.reset();
    EXPECT_OK(pool.run([] {}));
  }
  EXPECT_CANCELLED(fiber.join());
}

TEST_P(BlockingPools, ACallIsMadeAfterAllIfItsTimeoutIsResetBeforeItsCallerSeesItEnd) {
  BlockingPool pool(1);
  std::optional<SlowCall> slow(pool);
  std::atomic<Timeout*> timeout = nullptr;
  std::atomic<int> calls = 0;
  auto fiber = runtime().spawn({.worker = 0}, [&] {
    Timeout own(1h);
    timeout = &own;
    return pool.run([&] { return ++calls; });
  });
  settle();
  {
    const StuckWorker stuck(runtime(), 0);
    timeout.load()->reset(0s);
    slow.reset();
    EXPECT_EQ(pool.run([&] { return calls.load(); }).value(), 0);
    timeout.load()->reset(1h);
  }
  EXPECT_EQ(fiber.join().value(), 1);
}

TEST_P(BlockingPools, ACallThatHasStartedReturnsItsResultDespiteAnInterruption) {
  BlockingPool pool(1);
  Gate started;
  Gate released;
  auto fiber = runtime().spawn([&] {
    return pool.run([&] {
      started.open();
      released.block_until_open();
      return 42;
    });
  });
  started.block_until_open();
  fiber.cancel();
  settle();
  released.open();
  EXPECT_EQ(fiber.join().value(), 42);
}

TEST_P(BlockingPools, RuntimesAndThreadsShareItsLimitAndEachCallIsMadeOrDropped) {
  constexpr int kThreads = 2;
  BlockingPool pool(kThreads);
  std::atomic<int> running = 0;
  std::atomic<int> made = 0;
  std::atomic<int> succeeded = 0;
  const auto call = [&] {
    EXPECT_LE(++running, kThreads);
    std::this_thread::yield();
    ++made;
    --running;
  };
  const auto client = [&] {
    for (int i = 0; i < scaled(200); ++i) {
      const Timeout timeout(i % 2 == 0 ? 1h : std::chrono::microseconds(i));
      if (pool.run(call).ok()) ++succeeded;
    }
  };
  {
    Runtime other(options());
    const std::jthread thread(client);
    std::vector<Fiber<>> fibers;
    for (Runtime* each : {&runtime(), &other, &runtime(), &other}) {
      fibers.push_back(each->spawn(client));
    }
    join_all(fibers);
  }
  EXPECT_EQ(made, succeeded);
  EXPECT_GE(made, 5 * (scaled(200) / 2));
}

TEST(BlockingPoolTest, CallsStartInArrivalOrder) {
  BlockingPool pool(1);
  Runtime runtime({.workers = 1, .policy = fifo()});
  std::vector<int> order;
  {
    const SlowCall slow(pool);
    for (int i = 0; i < 5; ++i) {
      runtime.spawn([&, i] { EXPECT_OK(pool.run([&] { order.push_back(i); })); }).detach();
    }
    settle();
  }
  EXPECT_OK(runtime.drain());
  EXPECT_EQ(order, (std::vector{0, 1, 2, 3, 4}));
}

TEST(BlockingPoolTest, NoThreadsOrNoCallIsRefusedWithTheCause) {
  for (const int count : {0, -3}) {
    EXPECT_EQ(what_is_thrown<std::invalid_argument>([&] { const BlockingPool pool(count); }),
              "a BlockingPool's threads is " + std::to_string(count) + "; it must be at least 1");
  }
  const auto run_nothing = [] { BlockingPool(1).run(std::function<void()>()).IgnoreError(); };
  EXPECT_MENTIONS(what_is_thrown<std::invalid_argument>(run_nothing), "call is empty");
}

TEST(BlockingPoolTest, ACallMayUseItsOwnPool) {
  BlockingPool pool(1);
  EXPECT_EQ(pool.run([&] { return pool.run([] { return 5; }).value(); }).value(), 5);
}

TEST(BlockingPoolTest, ItStartsNoThreadBeforeACallAndLeavesNone) {
  const auto is_running = [](pid_t thread) { return threads().contains(thread); };
  const std::set<pid_t> before = threads();
  auto pool = std::make_unique<BlockingPool>(4);
  EXPECT_TRUE(std::ranges::includes(before, threads()));
  const pid_t thread = pool->run(gettid).value();
  EXPECT_FALSE(before.contains(thread));
  pool.reset();
  EXPECT_TRUE(eventually([&] { return !is_running(thread); }));
}

TEST(BlockingPoolTest, AForkedChildMayUseAndDestroyItsCopyOfABusyPool) {
  if (kSanitized) GTEST_SKIP() << "sanitizers do not support threads after such a fork";
  auto used = std::make_unique<BlockingPool>(1);
  auto unused = std::make_unique<BlockingPool>(1);
  const SlowCall first(*used);
  const SlowCall second(*unused);
  const pid_t child = start_child([&] {
    EXPECT_EQ(used->run(getpid).value(), getpid());
    used.reset();
    unused.reset();
  });
  EXPECT_EQ(status_at_end_of(child), 0);
}

TEST(BlockingPoolDeathTest, DestroyingItUnderACallStopsTheProcess) {
  const auto misuse = [] {
    auto pool = std::make_unique<BlockingPool>(1);
    const SlowCall slow(*pool);
    pool.reset();
  };
  EXPECT_DEATH(misuse(), "a BlockingPool is destroyed while it has waiters");
}

void exit_from_a_static_pool(bool from_a_fiber) {
  static BlockingPool pool(1);
  static Runtime runtime({.workers = 1});
  const auto leave = [] { pool.run([] { std::exit(7); }).IgnoreError(); };
  from_a_fiber ? runtime.run(leave) : leave();
}

TEST(BlockingPoolDeathTest, ACallMayExit) {
  EXPECT_EXIT(exit_from_a_static_pool(true), ::testing::ExitedWithCode(7), "^$");
  EXPECT_EXIT(exit_from_a_static_pool(false), ::testing::ExitedWithCode(7), "^$");
}

}  // namespace
}  // namespace fiberio::test
