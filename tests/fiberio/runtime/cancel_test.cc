#include <atomic>
#include <string>

#include <absl/cleanup/cleanup.h>

#include "support/behaviour.h"
#include "support/gate.h"
#include "support/waits.h"

namespace fiberio::test {
namespace {

FIBERIO_BEHAVIOUR_SUITE(CancelTest);
FIBERIO_SUITE_WITH_WORKERS(CancelOnOneWorkerTest, 1);

absl::StatusOr<int> number_that_never_comes() { return sleep_for_ever(); }

TEST_P(CancelOnOneWorkerTest, AFiberCancelledBeforeItsStartStillRuns) {
  Fiber<absl::Status> fiber;
  {
    const StuckWorker stuck(runtime(), 0);
    fiber = runtime().spawn(this_fiber::check);
    fiber.cancel();
  }
  EXPECT_CANCELLED(fiber.join());
}

TEST_P(CancelOnOneWorkerTest, ALoopOfFailingWaitsLetsOtherFibersRun) {
  for (const Wait& wait : ready_waits()) {
    runtime().run([&] {
      std::atomic<bool> other_ran = false;
      Fiber<> looper = spawn([&] {
        EXPECT_CANCELLED(sleep_for_ever());
        const Fiber<> other = spawn([&] { other_ran = true; });
        while (!other_ran) EXPECT_CANCELLED(wait.run()) << wait.name;
      });
      looper.cancel();
      looper.join();
    });
  }
}

TEST_P(CancelTest, CancellationEndsEachKindOfWait) {
  for (const Wait& wait : endless_waits()) {
    Fiber<absl::Status> fiber = runtime().spawn(wait.run);
    settle();
    fiber.cancel();
    const absl::Status status = fiber.join();
    EXPECT_CANCELLED(status) << wait.name;
    EXPECT_EQ(errno_of(status), 0) << wait.name;
  }
}

TEST_P(CancelTest, CancellationPersistsEvenWhenTheEventIsReady) {
  Fiber<> fiber = runtime().spawn([] {
    EXPECT_CANCELLED(sleep_for_ever());
    for (const Wait& wait : ready_waits()) EXPECT_CANCELLED(wait.run()) << wait.name;
    EXPECT_CANCELLED(this_fiber::check());
  });
  fiber.cancel();
  fiber.join();
}

TEST_P(CancelTest, YieldAndTryCallsIgnoreCancellation) {
  Fiber<bool> fiber = runtime().spawn([] {
    EXPECT_CANCELLED(sleep_for_ever());
    this_fiber::yield();
    return Semaphore(1).try_acquire();
  });
  fiber.cancel();
  EXPECT_TRUE(fiber.join());
}

TEST_P(CancelTest, CancellingTwiceOrAfterTheEndIsHarmless) {
  Fiber<absl::Status> fiber = runtime().spawn(this_fiber::check);
  EXPECT_OK(fiber.wait());
  fiber.cancel();
  fiber.cancel();
  EXPECT_OK(fiber.join());
}

TEST_P(CancelTest, AFiberMayBeCancelledWhileAnotherJoinsIt) {
  Fiber<absl::Status> target = runtime().spawn(sleep_for_ever);
  Fiber<absl::Status> joiner = runtime().spawn([&] { return target.join(); });
  settle();
  target.cancel();
  EXPECT_CANCELLED(joiner.join());
}

TEST_P(CancelTest, ACancellationThatRacesWithParkingIsNeverLost) {
  runtime().run([] {
    for (int round = 0; round < scaled(3000); ++round) {
      Fiber<absl::Status> fiber = spawn({.worker = round % workers()}, sleep_for_ever);
      for (int i = 0; i < round % 7; ++i) this_fiber::yield();
      fiber.cancel();
      ASSERT_CODE(fiber.join(), kCancelled);
    }
  });
}

TEST_P(CancelTest, ASpawnedFiberInheritsNeitherCancellationNorTimeout) {
  Fiber<> parent = runtime().spawn([] {
    EXPECT_CANCELLED(sleep_for_ever());
    const Timeout timeout(0s);
    Fiber<> child = spawn([] {
      EXPECT_OK(this_fiber::sleep_for(100us));
      EXPECT_EQ(this_fiber::deadline(), TimePoint::max());
    });
    const Shield shield;
    child.join();
  });
  parent.cancel();
  parent.join();
}

TEST_P(CancelTest, AnInterruptedJoinCancelsTheFiberAndWaitsForItsResult) {
  const auto join_slow_child = [this] {
    const auto child = [] {
      EXPECT_CANCELLED(sleep_for_ever());
      const Shield shield;
      EXPECT_OK(this_fiber::sleep_for(1ms));
      return 7;
    };
    return runtime().spawn(child).join();
  };
  const auto join_under_timeout = [&] {
    const Timeout timeout(1ms);
    return join_slow_child();
  };
  EXPECT_EQ(join_under_timeout(), 7);
  EXPECT_EQ(runtime().run(join_under_timeout), 7);

  Fiber<int> parent = runtime().spawn(join_slow_child);
  settle();
  parent.cancel();
  EXPECT_EQ(parent.join(), 7);
}

TEST_P(CancelTest, AShieldHidesCancellationUntilItsBlockEnds) {
  Event go;
  Fiber<> fiber = runtime().spawn([&] {
    {
      const Shield shield;
      EXPECT_OK(go.wait());
      {
        const Shield inner;
      }
      EXPECT_OK(this_fiber::check());
      for (const Wait& wait : ready_waits()) EXPECT_OK(wait.run()) << wait.name;
    }
    EXPECT_CANCELLED(this_fiber::check());
  });
  settle();
  fiber.cancel();
  settle();
  go.set();
  fiber.join();
}

TEST_P(CancelTest, ValueThrowingACancellationBecomesTheFibersStatus) {
  Fiber<absl::Status> status = runtime().spawn(
      [] { return absl::InternalError(std::to_string(number_that_never_comes().value())); });
  Fiber<absl::StatusOr<int>> status_or =
      runtime().spawn([]() -> absl::StatusOr<int> { return number_that_never_comes().value(); });
  status.cancel();
  status_or.cancel();
  EXPECT_CANCELLED(status.join());
  EXPECT_CANCELLED(status_or.join());
}

TEST_P(CancelTest, ValueThrowingACancellationReachesAJoinerWhoExpectsNoStatus) {
  Fiber<int> fiber = runtime().spawn([] { return number_that_never_comes().value(); });
  fiber.cancel();
  EXPECT_THROW((void)fiber.join(), absl::BadStatusOrAccess);
}

TEST_P(CancelTest, ValueThrowingACancellationNeedsNoJoiner) {
  std::atomic<int> unwound = 0;
  const auto body = [&] {
    const absl::Cleanup count = [&] { ++unwound; };
    return number_that_never_comes().value();
  };
  runtime().spawn(body).detach();
  {
    const Fiber<int> dropped = runtime().spawn(body);
  }
  destroy_runtime();
  EXPECT_EQ(unwound, 2);
}

TEST_P(CancelTest, ValueThrowingATimeoutBecomesTheStatusThoughTheTimeoutHasUnwound) {
  const auto body = []() -> absl::StatusOr<int> {
    const Timeout timeout(100us);
    return number_that_never_comes().value();
  };
  EXPECT_TIMED_OUT(runtime().run(body));
}

TEST_P(CancelTest, ValueThrowingAnyOtherStatusStaysAnException) {
  Fiber<absl::StatusOr<int>> fiber = runtime().spawn([]() -> absl::StatusOr<int> {
    EXPECT_CANCELLED(sleep_for_ever());
    return absl::StatusOr<int>(absl::NotFoundError("missing")).value();
  });
  fiber.cancel();
  EXPECT_THROW((void)fiber.join(), absl::BadStatusOrAccess);
}

TEST_P(CancelTest, ValueThrowingSomeoneElsesCancellationStaysAnException) {
  const auto body = []() -> absl::StatusOr<int> {
    return absl::StatusOr<int>(absl::CancelledError("not this fiber's")).value();
  };
  EXPECT_THROW(runtime().run(body).IgnoreError(), absl::BadStatusOrAccess);
}

TEST_P(CancelTest, AnInterruptedFiberDoesNotTakeAForeignStatusForItsOwn) {
  for (const absl::Status& foreign :
       {absl::CancelledError("rpc: cancelled"), absl::DeadlineExceededError("rpc: too slow")}) {
    Fiber<absl::StatusOr<int>> fiber = runtime().spawn([&]() -> absl::StatusOr<int> {
      EXPECT_CANCELLED(sleep_for_ever());
      return absl::StatusOr<int>(foreign).value();
    });
    fiber.cancel();
    EXPECT_THROW(fiber.join().IgnoreError(), absl::BadStatusOrAccess);
  }
}

TEST(CancelDeathTest, AForeignCancellationThatNobodyJoinsTerminatesThoughATimeoutCameBefore) {
  const auto body = [] {
    {
      const Timeout timeout(0s);
      sleep_for_ever().IgnoreError();
    }
    return absl::StatusOr<int>(absl::CancelledError("from a server")).value();
  };
  EXPECT_DEATH(Runtime({.workers = 1}).spawn(body).detach(), "nobody joined.*from a server");
}

}  // namespace
}  // namespace fiberio::test
