#include <atomic>
#include <map>
#include <memory>
#include <thread>
#include <vector>

#include "support/behaviour.h"

namespace fiberio::test {
namespace {

FIBERIO_BEHAVIOUR_SUITE(EventTest);

TEST(EventOnAThreadTest, ItStaysSetUntilReset) {
  Event event;
  EXPECT_FALSE(event.is_set());
  event.set();
  event.set();
  EXPECT_OK(event.wait());
  EXPECT_OK(event.wait());
  EXPECT_TRUE(event.is_set());

  event.reset();
  EXPECT_FALSE(event.is_set());
  const Timeout timeout(100us);
  EXPECT_TIMED_OUT(event.wait());
}

TEST_P(EventTest, SetReleasesEveryFiberAndThreadEvenIfResetAtOnce) {
  Runtime other({.workers = 1});
  Event event;
  std::atomic<int> released = 0;
  const auto wait = [&] { released += event.wait().ok() ? 1 : 0; };
  std::vector<Fiber<>> fibers(20);
  for (Fiber<>& fiber : fibers) fiber = runtime().spawn(wait);
  fibers.push_back(other.spawn(wait));
  std::thread thread(wait);
  settle();
  EXPECT_EQ(released, 0);

  event.set();
  event.reset();
  join_all(fibers);
  thread.join();
  EXPECT_EQ(released, 22);
}

TEST_P(EventTest, AnInterruptedWaiterLeavesTheOthersWaiting) {
  Event event;
  std::vector<Fiber<absl::Status>> waiters(3);
  for (auto& waiter : waiters) waiter = runtime().spawn([&] { return event.wait(); });
  settle();
  waiters[1].cancel();
  EXPECT_CANCELLED(waiters[1].join());
  event.set();
  EXPECT_OK(waiters[0].join());
  EXPECT_OK(waiters[2].join());
}

TEST_P(EventTest, AWaitRacedBySetTimeoutAndCancelEndsForOneTrueReason) {
  const int rounds = rounds_of(3000);
  std::map<absl::StatusCode, int> endings;
  runtime().run([&] {
    for (int round = 0; round < rounds; ++round) {
      Event event;
      bool was_set = false;  // Plain, so that TSan checks what a wakeup orders.
      bool was_cancelled = false;
      const TimePoint start = now();
      Fiber<absl::StatusCode> waiter = spawn([&] {
        const Timeout timeout(start + round % 7 * 10us);
        const absl::Status status = event.wait();
        EXPECT_TRUE(status.ok()                 ? was_set
                    : absl::IsCancelled(status) ? was_cancelled
                                                : timeout.expired())
            << status;
        return status.code();
      });
      Fiber<> setter = spawn([&] {
        EXPECT_OK(this_fiber::sleep_until(start + round % 5 * 10us));
        was_set = true;
        event.set();
      });
      EXPECT_OK(this_fiber::sleep_until(start + round % 6 * 10us));
      was_cancelled = true;
      waiter.cancel();
      ++endings[waiter.join()];
      setter.join();
    }
  });
  using enum absl::StatusCode;
  EXPECT_EQ(endings[kOk] + endings[kCancelled] + endings[kDeadlineExceeded], rounds);
}

TEST_P(EventTest, ItMayBeDestroyedAsSoonAsItsLastWaitReturns) {
  const auto wait_and_destroy = [this] {
    for (int round = 0; round < scaled(1000); ++round) {
      auto event = std::make_unique<Event>();
      const Fiber<> setter = runtime().spawn([raw = event.get()] { raw->set(); });
      ASSERT_OK(event->wait());
      event.reset();
    }
  };
  wait_and_destroy();
  runtime().run(wait_and_destroy);
}

}  // namespace
}  // namespace fiberio::test
