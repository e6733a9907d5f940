#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <limits>
#include <stdexcept>
#include <utility>
#include <vector>

#include "support/behaviour.h"
#include "support/gate.h"

namespace fiberio::test {
namespace {

using std::chrono::nanoseconds;

// Drives a fair_share as a runtime would, on a made-up clock, with fibers that only ever yield.
class Machine {
 public:
  struct Job {
    int group = 0;
    std::vector<nanoseconds> turns;  // Their lengths, which repeat.
    int fibers = 1;
    int pin = kNoWorker;
  };

  Machine(std::vector<int> weights, int workers, TimePoint start = {})
      : statuses_(workers, &status_),
        workers_(workers),
        policy_(fair_share(std::move(weights))),
        time_(start) {
    policy_->start(Workers(statuses_));
  }

  void add(const Job& job) {
    for (int i = 0; i < job.fibers; ++i) {
      policy_->enqueue(fibers_.emplace_back(job), {.reason = Wakeup::Reason::spawn});
    }
  }
  // Each of the group's fibers finishes with its next turn.
  void finish(int group) {
    for (Fake& fiber : fibers_) fiber.finishes |= fiber.group() == group;
  }

  // Runs for so long, and returns how many workers' time each group got.
  std::vector<double> run(nanoseconds length) {
    std::vector<double> shares(policy_->groups());
    for (const TimePoint end = time_ + length; time_ < end;) {
      TimePoint next = end;
      for (int index = 0; index < std::ssize(workers_); ++index) {
        switch_if_due(index);
        if (workers_[index].fiber != nullptr) next = std::min(next, workers_[index].turn.end);
      }
      for (const Seat& worker : workers_) {
        if (worker.fiber != nullptr) shares[worker.turn.group] += (next - time_) / (length * 1.0);
      }
      time_ = next;
    }
    return shares;
  }

 private:
  struct Fake final : Runnable {
    explicit Fake(const Job& job) : turns(job.turns) {
      group_ = static_cast<std::int16_t>(job.group);
      pin_ = static_cast<std::int16_t>(job.pin);
    }

    std::vector<nanoseconds> turns;
    std::size_t turns_taken = 0;
    bool finishes = false;
  };
  struct Seat {
    Fake* fiber = nullptr;
    Turn turn;
  };

  void switch_if_due(int index) {
    auto& [fiber, turn] = workers_[index];
    if (fiber != nullptr) {
      if (turn.end > time_) return;
      policy_->on_turn_end(turn, index);
      if (!fiber->finishes) policy_->enqueue(*fiber, {.reason = Wakeup::Reason::yield});
    }
    fiber = static_cast<Fake*>(policy_->dequeue(index));
    if (fiber == nullptr) return;
    ASSERT_TRUE(fiber->pin() == kNoWorker || fiber->pin() == index);
    const nanoseconds length = fiber->turns[fiber->turns_taken++ % fiber->turns.size()];
    turn = {.fiber = fiber, .group = fiber->group(), .end = time_ + length, .length = length};
  }

  detail::WorkerStatus status_;
  std::vector<const detail::WorkerStatus*> statuses_;
  std::vector<Seat> workers_;
  std::deque<Fake> fibers_;
  std::unique_ptr<Policy> policy_;
  TimePoint time_;
};

void expect_shares(const std::vector<double>& shares, const std::vector<double>& expected) {
  ASSERT_EQ(shares.size(), expected.size());
  for (std::size_t group = 0; group < shares.size(); ++group) {
    EXPECT_NEAR(shares[group], expected[group], 0.025) << "group " << group;
  }
}

TEST(FairShareTest, SharesFollowTheWeightsWhateverTheTurnsAndTheNumberOfFibers) {
  for (const int workers : {1, 2}) {
    Machine machine({3, 1}, workers);
    machine.add({.group = 0, .turns = {30us}, .fibers = 2});
    machine.add({.group = 1, .turns = {300us}, .fibers = 200});
    expect_shares(machine.run(200ms), {0.75 * workers, 0.25 * workers});
  }
  Machine machine({1, 2, 5}, 8);
  machine.add({.group = 0, .turns = {7ms}, .fibers = 50});
  machine.add({.group = 1, .turns = {100us, 100us, 100us, 5ms}, .fibers = 3});
  machine.add({.group = 2, .turns = {400us}, .fibers = 8});
  expect_shares(machine.run(3s), {1, 2, 5});
}

TEST(FairShareTest, TheLargestWeightIsExactAndATurnOfNoLengthIsNotFree) {
  Machine heavy({1'000'000, 500'000}, 1);
  heavy.add({.group = 0, .turns = {20ns}});
  heavy.add({.group = 1, .turns = {30ns}});
  expect_shares(heavy.run(100us), {2.0 / 3, 1.0 / 3});

  Machine brief({1, 1}, 1);
  brief.add({.group = 0, .turns = {0ns}});
  brief.add({.group = 1, .turns = {10ns}});
  expect_shares(brief.run(1us), {0, 1});
}

TEST(FairShareTest, AGroupKeepsItsShareWhenItsOnlyFiberIsRunning) {
  Machine machine({2, 1, 1}, 2);
  machine.add({.group = 0, .turns = {30us}});
  machine.add({.group = 1, .turns = {1ms}, .fibers = 10});
  machine.add({.group = 2, .turns = {50us}, .fibers = 10});
  expect_shares(machine.run(300ms), {1, 0.5, 0.5});
}

TEST(FairShareTest, AGroupThatWasIdleGetsNoBurst) {
  for (const int workers : {1, 4}) {
    Machine machine({1, 1}, workers);
    machine.add({.group = 0, .turns = {100us}, .fibers = 8});
    expect_shares(machine.run(200ms), {1.0 * workers, 0});
    machine.add({.group = 1, .turns = {100us}, .fibers = 8});
    expect_shares(machine.run(20ms), {0.5 * workers, 0.5 * workers});
  }
}

TEST(FairShareTest, AGroupThatArrivesDuringALongTurnIsOwedOnlyWhatItWaited) {
  Machine machine({1, 1}, 1, now() - 900h);  // The policy times an arrival by the real clock.
  machine.add({.group = 0, .turns = {1000h}});
  machine.finish(0);
  machine.run(900h);
  machine.add({.group = 0, .turns = {1h}});
  machine.add({.group = 1, .turns = {1h}});
  expect_shares(machine.run(100h), {1, 0});
  expect_shares(machine.run(100h), {0, 1});
  expect_shares(machine.run(100h), {0.5, 0.5});
}

TEST(FairShareTest, AGroupThatWakesDoesNotWaitOutAnothersLagBehindALightOne) {
  Machine machine({1000, 1000, 1}, 2);
  machine.add({.group = 0, .turns = {30us}});
  machine.add({.group = 2, .turns = {2ms}, .fibers = 4});
  machine.run(100ms);
  machine.add({.group = 0, .turns = {30us}, .fibers = 4});
  machine.add({.group = 1, .turns = {30us}, .fibers = 4});
  expect_shares(machine.run(200ms), {1, 1, 0});
}

TEST(FairShareTest, DebtsEndWhenEverybodyHasFinished) {
  Machine machine({1, 1}, 1);
  machine.add({.group = 0, .turns = {10s}});
  machine.add({.group = 1, .turns = {100us}});
  machine.finish(0);
  machine.finish(1);
  machine.run(11s);
  machine.add({.group = 0, .turns = {100us}});
  machine.add({.group = 1, .turns = {100us}});
  expect_shares(machine.run(20ms), {0.5, 0.5});
}

TEST(FairShareTest, WhatAGroupCannotUseGoesToTheOthersAndIsNotSavedUp) {
  Machine machine({6, 1, 2}, 4);
  machine.add({.group = 0, .turns = {100us}});
  machine.add({.group = 1, .turns = {100us}, .fibers = 8});
  machine.add({.group = 2, .turns = {70us}, .fibers = 8});
  expect_shares(machine.run(300ms), {1, 1, 2});
  machine.add({.group = 0, .turns = {100us}, .fibers = 8});
  expect_shares(machine.run(50ms), {4 * 6 / 9.0, 4 * 1 / 9.0, 4 * 2 / 9.0});
}

TEST(FairShareTest, PinnedFibersCountTowardsTheirGroup) {
  Machine machine({3, 1}, 2);
  machine.add({.group = 0, .turns = {30us}, .fibers = 4});
  machine.add({.group = 1, .turns = {300us}, .fibers = 20, .pin = 1});
  expect_shares(machine.run(200ms), {1.5, 0.5});
}

TEST(FairShareTest, GroupsThatArePinnedToOneWorkerShareItWhileAnotherRacesAhead) {
  Machine machine({3, 1, 1}, 2);
  machine.add({.group = 0, .turns = {30us}, .fibers = 2, .pin = 0});
  machine.add({.group = 1, .turns = {300us}, .fibers = 20, .pin = 0});
  machine.add({.group = 2, .turns = {100us}, .fibers = 2});
  expect_shares(machine.run(200ms), {0.75, 0.25, 1});
}

TEST(FairShareTest, AGroupsFibersRunInArrivalOrderPinnedOrNot) {
  Runtime runtime({.workers = 1, .policy = fair_share({1})});
  std::vector<int> order;
  {
    const StuckWorker stuck(runtime, 0);
    for (int i = 0; i < 6; ++i) {
      SpawnOptions options;
      if (i % 3 != 0) options.worker = 0;
      runtime.spawn(options, [&, i] { order.push_back(i); }).detach();
    }
  }
  EXPECT_OK(runtime.drain());
  EXPECT_EQ(order, (std::vector{0, 1, 2, 3, 4, 5}));
}

// The fibers go by the same clock as the policy, and run for many times their longest turn. So the
// shares hold however busy the machine is.
TEST(FairShareTest, ARuntimeGivesTheGroupsTheirShares) {
  Runtime runtime({.workers = 1, .policy = fair_share({3, 1})});
  std::array<nanoseconds, 2> used = {};
  nanoseconds longest{};
  int last_group = 0;
  TimePoint last_start;
  const auto work = [&](int group, nanoseconds turn) {
    while (used[0] + used[1] < std::max<nanoseconds>(200ms, 20 * longest)) {
      const TimePoint start = now();
      if (last_start != TimePoint()) {
        used[last_group] += start - last_start;
        longest = std::max(longest, start - last_start);
      }
      last_group = group;
      last_start = start;
      while (now() < start + turn) detail::relax_cpu();
      this_fiber::yield();
    }
  };
  {
    const StuckWorker stuck(runtime, 0);
    for (int i = 0; i < 202; ++i) {
      const int group = i < 2 ? 0 : 1;
      runtime.spawn({.group = group}, [&, group] { work(group, group == 0 ? 30us : 300us); })
          .detach();
    }
  }
  EXPECT_OK(runtime.drain());
  EXPECT_NEAR(used[0] / ((used[0] + used[1]) * 1.0), 0.75, 0.1);
}

TEST(FairShareTest, BadWeightsAreRefusedWithTheCause) {
  const auto refusal = [](const std::vector<int>& weights) {
    return what_is_thrown<std::invalid_argument>([&] { fair_share(weights); });
  };
  EXPECT_MENTIONS(refusal({}), "fair_share has 0 weights");
  EXPECT_MENTIONS(refusal(std::vector<int>(kMaxGroups + 1, 1)), "has 32768 weights");
  EXPECT_MENTIONS(refusal({3, 0}), "weight for group 1 is 0; it must be from 1 to 1000000");
  EXPECT_MENTIONS(refusal({-2}), "weight for group 0 is -2");
  EXPECT_MENTIONS(refusal({1, 1, std::numeric_limits<int>::max()}), "group 2 is 2147483647");
}

TEST(FairShareTest, AnUnknownGroupIsRefused) {
  Runtime runtime({.workers = 1, .policy = fair_share({3, 1})});
  const auto spawn_in_it = [&] { runtime.spawn({.group = 2}, [] {}).join(); };
  const auto move_to_it = [&] { runtime.run([] { this_fiber::set_group(2); }); };
  EXPECT_MENTIONS(what_is_thrown<std::invalid_argument>(spawn_in_it), "group 2 is unknown");
  EXPECT_MENTIONS(what_is_thrown<std::invalid_argument>(move_to_it), "group 2 is unknown");
}

}  // namespace
}  // namespace fiberio::test
