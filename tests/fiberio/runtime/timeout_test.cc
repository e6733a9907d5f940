#include <algorithm>
#include <chrono>
#include <cstdint>
#include <limits>
#include <random>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

#include "support/behaviour.h"
#include "support/waits.h"

namespace fiberio::test {
namespace {

using std::chrono::hours;
using std::chrono::nanoseconds;
using Seconds = std::chrono::duration<double>;

TEST(DurationTest, FractionsOfANanosecondRoundUp) {
  EXPECT_EQ(Duration(3ms).nanoseconds(), 3'000'000ns);
  EXPECT_EQ(Duration(Seconds(0.5)).nanoseconds(), 500ms);
  EXPECT_EQ(Duration(std::chrono::duration<int, std::pico>(1001)).nanoseconds(), 2ns);
}

TEST(DurationTest, WhatDoesNotFitSaturates) {
  using Unsigned = std::chrono::duration<std::uint64_t, std::nano>;
  EXPECT_EQ(Duration(hours::max()).nanoseconds(), nanoseconds::max());
  EXPECT_EQ(Duration(hours::min()).nanoseconds(), nanoseconds::min());
  EXPECT_EQ(Duration(Unsigned::max()).nanoseconds(), nanoseconds::max());
  EXPECT_EQ(Duration(Seconds(1e300)).nanoseconds(), nanoseconds::max());
  EXPECT_EQ(Duration(-Seconds(std::numeric_limits<double>::infinity())).nanoseconds(),
            nanoseconds::min());
  EXPECT_EQ(Duration(hours::max()).after(now()), TimePoint::max());
  EXPECT_EQ(Duration(hours::min()).after(TimePoint(-1s)), TimePoint::min());
}

TEST(DurationTest, NotANumberCountsAsZero) {
  EXPECT_EQ(Duration(Seconds(std::numeric_limits<double>::quiet_NaN())).nanoseconds(), 0ns);
}

template <class T>
constexpr bool kStaysOnTheStack =
    !std::is_move_constructible_v<T> && !requires { T::operator new(sizeof(T)); };
static_assert(kStaysOnTheStack<Timeout> && kStaysOnTheStack<Shield>);

// What holds alike on a fiber, under each policy, and on a plain thread.

void sleeps_never_end_early() {
  for (const nanoseconds length : {1ns, 999ns, 64'000ns, 262'145ns, 2'000'000ns}) {
    const TimePoint start = now();
    EXPECT_OK(this_fiber::sleep_for(length));
    EXPECT_GE(now() - start, length);
    const TimePoint time = now() + length;
    EXPECT_OK(this_fiber::sleep_until(time));
    EXPECT_GE(now(), time);
  }
  EXPECT_OK(this_fiber::sleep_for(hours::min()));
}

void a_timeout_ends_each_kind_of_wait() {
  for (const Wait& wait : endless_waits()) {
    const TimePoint deadline = now() + 2ms;
    const Timeout timeout(deadline);
    EXPECT_TIMED_OUT(wait.run()) << wait.name;
    EXPECT_GE(now(), deadline) << wait.name;
    EXPECT_TRUE(timeout.expired()) << wait.name;
  }
}

void a_timeout_persists_to_the_end_of_its_block() {
  {
    const Timeout timeout(0s);
    for (const Wait& wait : ready_waits()) EXPECT_TIMED_OUT(wait.run()) << wait.name;
    EXPECT_TIMED_OUT(this_fiber::check());
  }
  const Timeout distant(hours::max());
  for (const Wait& wait : ready_waits()) EXPECT_OK(wait.run()) << wait.name;
  EXPECT_FALSE(distant.expired());
}

void the_earliest_timeout_wins() {
  EXPECT_EQ(this_fiber::deadline(), TimePoint::max());
  const TimePoint distant = now() + 1h;
  const Timeout outer(distant);
  {
    const TimePoint soon = now() + 1ms;
    const Timeout middle(soon);
    const Timeout inner(2h);
    EXPECT_EQ(this_fiber::deadline(), soon);
    EXPECT_TIMED_OUT(sleep_for_ever());
    EXPECT_FALSE(inner.expired());
  }
  EXPECT_EQ(this_fiber::deadline(), distant);
  EXPECT_OK(this_fiber::sleep_for(100us));
}

void a_shield_hides_only_outer_timeouts() {
  const Timeout outer(0s);
  {
    const Shield shield;
    EXPECT_EQ(this_fiber::deadline(), TimePoint::max());
    EXPECT_OK(this_fiber::sleep_for(100us));
    const Timeout inner(100us);
    EXPECT_TIMED_OUT(sleep_for_ever());
  }
  EXPECT_TIMED_OUT(this_fiber::check());
}

void reset_revives_an_expired_timeout() {
  Timeout timeout(100us);
  EXPECT_TIMED_OUT(sleep_for_ever());
  timeout.reset(1h);
  EXPECT_FALSE(timeout.expired());
  EXPECT_OK(this_fiber::sleep_for(100us));
}

FIBERIO_BEHAVIOUR_SUITE(TimeoutTest);
FIBERIO_SUITE_WITH_WORKERS(TimeoutOnOneWorkerTest, 1);

#define TEST_ON_FIBERS_AND_A_THREAD(Name, body)      \
  TEST_P(TimeoutTest, Name) { runtime().run(body); } \
  TEST(TimeoutOnAThreadTest, Name) { body(); }

TEST_ON_FIBERS_AND_A_THREAD(SleepsNeverEndEarly, sleeps_never_end_early)
TEST_ON_FIBERS_AND_A_THREAD(ATimeoutEndsEachKindOfWait, a_timeout_ends_each_kind_of_wait)
TEST_ON_FIBERS_AND_A_THREAD(ATimeoutPersistsToTheEndOfItsBlockEvenWhenTheEventIsReady,
                            a_timeout_persists_to_the_end_of_its_block)
TEST_ON_FIBERS_AND_A_THREAD(TheEarliestOfNestedTimeoutsWins, the_earliest_timeout_wins)
TEST_ON_FIBERS_AND_A_THREAD(AShieldHidesOnlyOuterTimeouts, a_shield_hides_only_outer_timeouts)
TEST_ON_FIBERS_AND_A_THREAD(ResetRevivesAnExpiredTimeout, reset_revives_an_expired_timeout)

// A wait under a Timeout that others can reach. The Timeout lasts until `finish`.
class SharedTimeout {
 public:
  absl::Status wait_under_it(Duration initial, absl::Status (*wait)()) {
    Timeout timeout(initial);
    timeout_ = &timeout;
    made_.set();
    absl::Status status = wait();
    ended_at_ = now();
    const Shield shield;
    EXPECT_OK(finished_.wait());
    return status;
  }

  void reset(Duration duration) {
    EXPECT_OK(made_.wait());
    timeout_->reset(duration);
  }
  void finish() { finished_.set(); }
  [[nodiscard]] TimePoint ended_at() const { return ended_at_; }

 private:
  Timeout* timeout_ = nullptr;
  TimePoint ended_at_;
  Event made_;
  Event finished_;
};

TEST_P(TimeoutTest, EachKindOfWaitFollowsADeadlineThatAThreadBringsForward) {
  for (const Wait& wait : endless_waits()) {
    SharedTimeout shared;
    auto waiter = runtime().spawn([&] { return shared.wait_under_it(2h, wait.run); });
    settle();
    const TimePoint start = now();
    shared.reset(500us);
    shared.finish();
    EXPECT_TIMED_OUT(waiter.join()) << wait.name;
    EXPECT_GE(shared.ended_at(), start + 500us) << wait.name;
  }
}

TEST(TimeoutOnAThreadTest, EachKindOfWaitFollowsADeadlineThatAFiberBringsForward) {
  Runtime runtime({.workers = 1});
  for (const Wait& wait : endless_waits()) {
    SharedTimeout shared;
    const std::jthread waiter(
        [&] { EXPECT_TIMED_OUT(shared.wait_under_it(2h, wait.run)) << wait.name; });
    settle();
    runtime.run([&] { shared.reset(500us); });
    shared.finish();
  }
}

// Puts off a waiter's deadline of 10 ms to one of 20 ms. On a machine so loaded that the reset
// comes too late, only the first deadline binds. Returns the time before which the wait must not
// end.
TimePoint put_off(SharedTimeout& shared, TimePoint first) {
  EXPECT_OK(this_fiber::sleep_for(1ms));
  const TimePoint second = now() + 20ms;
  shared.reset(20ms);
  const bool in_time = now() < first;
  shared.finish();
  return in_time ? second : first;
}

TEST_P(TimeoutTest, AWaitFollowsADeadlineThatAFiberPutsOff) {
  SharedTimeout shared;
  const TimePoint first = now() + 10ms;
  auto waiter = runtime().spawn([&] { return shared.wait_under_it(10ms, sleep_for_ever); });
  const TimePoint earliest = runtime().run([&] { return put_off(shared, first); });
  EXPECT_TIMED_OUT(waiter.join());
  EXPECT_GE(shared.ended_at(), earliest);
}

TEST(TimeoutOnAThreadTest, AWaitFollowsADeadlineThatAThreadPutsOff) {
  SharedTimeout shared;
  const TimePoint first = now() + 10ms;
  std::thread waiter([&] { EXPECT_TIMED_OUT(shared.wait_under_it(10ms, sleep_for_ever)); });
  const TimePoint earliest = put_off(shared, first);
  waiter.join();
  EXPECT_GE(shared.ended_at(), earliest);
}

TEST_P(TimeoutTest, ResetsThatRaceWithWakeupsNeitherFailNorLoseAWait) {
  runtime().run([] {
    Timeout timeout(1h);
    Semaphore ping(0);
    Semaphore pong(0);
    Fiber<> partner = spawn({.worker = workers() - 1}, [&] {
      for (int round = 0; ping.acquire().ok(); ++round) {
        timeout.reset(hours(1 + round % 2));
        pong.release();
        timeout.reset(30min);
      }
    });
    for (int round = 0; round < scaled(3000); ++round) {
      ping.release();
      ASSERT_OK(pong.acquire());
    }
  });
}

TEST_P(TimeoutTest, ATimeoutBindsOnlyItsOwnFiber) {
  runtime().run([] {
    const Timeout timeout(0s);
    Fiber<absl::Status> neighbour = spawn({.worker = this_fiber::worker()}, this_fiber::check);
    this_fiber::yield();
    const Shield shield;
    EXPECT_OK(neighbour.join());
  });
}

TEST_P(TimeoutTest, ManySleepersAllWakeAndNoneEarly) {
  std::vector<Fiber<>> sleepers(scaled(2000));
  for (std::size_t i = 0; i < sleepers.size(); ++i) {
    sleepers[i] = runtime().spawn([i] {
      const TimePoint time = now() + i * 7919 % 5000 * 1us;
      EXPECT_OK(this_fiber::sleep_until(time));
      EXPECT_GE(now(), time);
    });
  }
  join_all(sleepers);
}

TEST_P(TimeoutOnOneWorkerTest, SleepersWakeInDeadlineOrder) {
  runtime().run([] {
    const TimePoint base = now() + 20ms;
    std::vector<TimePoint> woken;
    std::vector<Fiber<>> sleepers(100);
    std::size_t asleep = 0;
    for (std::size_t i = 0; i < sleepers.size(); ++i) {
      const TimePoint time = base + i * 37 % 100 * 30us;
      sleepers[i] = spawn([&, time] {
        ++asleep;
        EXPECT_OK(this_fiber::sleep_until(time));
        woken.push_back(time);
      });
    }
    while (asleep < sleepers.size()) this_fiber::yield();
    const TimePoint all_asleep = now();
    join_all(sleepers);
    // One that came late to its sleep had no place in the order.
    std::erase_if(woken, [&](TimePoint time) { return time <= all_asleep; });
    EXPECT_TRUE(std::ranges::is_sorted(woken));
  });
}

// Opens a Timeout at each level, resets those that are open at random, and checks the deadline.
void nest_timeouts(std::minstd_rand& random, std::vector<std::pair<Timeout*, int>>& open) {
  const auto minutes = [&] { return static_cast<int>(10 + (10 * (random() % 20))); };
  const auto check = [&] {
    const int earliest =
        std::ranges::min_element(open, {}, &std::pair<Timeout*, int>::second)->second;
    EXPECT_EQ(std::chrono::ceil<std::chrono::minutes>(this_fiber::deadline() - now()).count(),
              earliest);
  };
  const int own = minutes();
  Timeout timeout{std::chrono::minutes(own)};
  open.emplace_back(&timeout, own);
  for (int step = 0; step < 3; ++step) {
    check();
    if (random() % 4 == 0) {
      auto& [chosen, length] = open[random() % open.size()];
      length = minutes();
      chosen->reset(std::chrono::minutes(length));
    } else if (open.size() < 5) {
      nest_timeouts(random, open);
    }
  }
  check();
  open.pop_back();
}

TEST(NestedTimeoutTest, TheEarliestWinsHoweverTheyAreReset) {
  for (unsigned seed = 1; seed <= 200; ++seed) {
    std::minstd_rand random(seed);
    std::vector<std::pair<Timeout*, int>> open;
    nest_timeouts(random, open);
  }
}

}  // namespace
}  // namespace fiberio::test
