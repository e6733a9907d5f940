#include "deadline/deadline_policy.h"

#include <array>
#include <deque>
#include <memory>
#include <string>

#include <fiberio/testing.h>

#include "support/behaviour.h"

namespace fiberio::test {
namespace {

class DeadlinePolicyTest : public ::testing::Test {
 protected:
  // A fiber with a Timeout, which adds its letter to the order at each of its later turns.
  Fiber<> job(char letter, TimePoint deadline, int turns = 1) {
    return spawn([=, this] {
      const Timeout timeout(deadline);
      for (int turn = 0; turn < turns; ++turn) {
        this_fiber::yield();
        order_ += letter;
      }
    });
  }

  std::string order_;
  Runtime runtime_{{.workers = 1, .policy = std::make_unique<example::DeadlinePolicy>()}};
};

TEST_F(DeadlinePolicyTest, TheEarliestDeadlineRunsToItsEndFirst) {
  runtime_.run([&] {
    const TimePoint start = now();
    for (Fiber<>& fiber :
         std::array{job('c', start + 3h, 2), job('a', start + 1h, 2), job('b', start + 2h, 2)}) {
      fiber.join();
    }
  });
  EXPECT_EQ(order_, "aabbcc");
}

TEST_F(DeadlinePolicyTest, AScopesChildIsSortedByItsParentsDeadlineBeforeItStarts) {
  runtime_.run([&] {
    const Timeout timeout(2h);
    EXPECT_OK(with_scope([&](Scope& scope) {
      scope.spawn([&] { order_ += 'c'; });
      for (Fiber<>& fiber : std::array{job('l', now() + 3h), job('e', now() + 1h)}) fiber.detach();
    }));
  });
  EXPECT_OK(runtime_.drain());
  EXPECT_EQ(order_, "ecl");
}

TEST_F(DeadlinePolicyTest, ExpiredFibersAndUrgentOnesTakeTurns) {
  runtime_.run([&] {
    for (Fiber<>& fiber : std::array{job('u', now() + 1h, 3), job('x', now() - 1s, 3)})
      fiber.join();
  });
  EXPECT_TRUE(order_ == "uxuxux" || order_ == "xuxuxu") << order_;
}

TEST_F(DeadlinePolicyTest, AFiberWithoutADeadlineIsNotStarved) {
  runtime_.run([&] {
    bool has_run = false;
    Fiber<> urgent = spawn([&] {
      const Timeout timeout(1h);
      while (!has_run) this_fiber::yield();
      EXPECT_FALSE(timeout.expired());
    });
    this_fiber::yield();
    has_run = true;
    urgent.join();
  });
}

// What a policy sees of a request that makes its Timeout in its first turn.
struct PretendRequest final : Runnable {
  explicit PretendRequest(TimePoint time) : timeout(time) {
    timeout.nest_in(nullptr);
    scope.deadline = &timeout;
  }
  void begin_turn() {
    worker_ = 0;
    innermost_scope = &scope;
  }

  detail::Deadline timeout;
  detail::CancelState scope;
  int turns_left = 10;
};

// Plays one worker, on a virtual clock. Requests of 1 ms come twice as fast as it can serve them.
int deadlines_met_of(int count, Policy& policy) {
  int met = 0;
  std::deque<PretendRequest> requests;
  const auto serve = [&] {
    for (TimePoint arrival = now();;) {
      for (; arrival <= now() && std::ssize(requests) < count; arrival += 500us) {
        policy.enqueue(requests.emplace_back(arrival + 20ms), {});
      }
      auto* request = static_cast<PretendRequest*>(policy.dequeue(0));
      if (request == nullptr) return absl::OkStatus();
      request->begin_turn();
      if (now() >= request->deadline()) continue;
      EXPECT_OK(this_fiber::sleep_for(100us));
      if (--request->turns_left > 0) {
        policy.enqueue(*request, {});
      } else if (now() <= request->deadline()) {
        ++met;
      }
    }
  };
  EXPECT_OK(testing::simulate(1, serve));
  return met;
}

TEST(DeadlineOverloadTest, ItMeetsNearlyAllThatTheWorkerHasTimeForWhereFifoMeetsFew) {
  example::DeadlinePolicy policy;
  EXPECT_GE(deadlines_met_of(1000, policy), 400);
  EXPECT_LE(deadlines_met_of(1000, *fifo()), 100);
}

}  // namespace
}  // namespace fiberio::test
