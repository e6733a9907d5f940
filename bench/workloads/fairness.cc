// How long a fiber can be kept waiting by others that compute.

#include <sys/timerfd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include <fiberio/fiberio.h>

#include "support/compute.h"
#include "support/posix.h"
#include "workloads/subject.h"
#include "workloads/workloads.h"

namespace fiberio::bench {
namespace {

// A fiber parks on a worker, and another then keeps that worker until the first has run elsewhere.
struct StuckWorkerDriver {
  static constexpr std::chrono::milliseconds kLongestStuck{100};

  Figures operator()(Fiberio& /*subject*/, std::int64_t waits) const {
    const auto start = Clock::now();
    double timer = 0;
    double descriptor = 0;
    for (std::int64_t i = 1; i <= waits; ++i) {
      const std::chrono::milliseconds delay(i);
      timer = std::max(timer, milliseconds_late(delay, wait_for_timer));
      descriptor = std::max(descriptor, milliseconds_late(delay, wait_for_descriptor));
    }
    return {{kTime, nanoseconds_each(Clock::now() - start, waits)},
            {"timer_ms", timer},
            {"descriptor_ms", descriptor}};
  }

  static double milliseconds_late(std::chrono::milliseconds delay,
                                  void (*wait)(std::chrono::nanoseconds)) {
    std::atomic<bool> resumed = false;
    const auto due = Clock::now() + delay;
    const Fiber<> hog = spawn({.worker = this_fiber::worker()}, [&] {
      while (!resumed && Clock::now() < due + kLongestStuck) continue;
    });
    wait(delay);
    resumed = true;
    return std::chrono::duration<double, std::milli>(Clock::now() - due).count();
  }

  static void wait_for_timer(std::chrono::nanoseconds delay) {
    require_ok(this_fiber::sleep_for(delay));
  }

  // To the runtime, a timerfd is a descriptor like any other.
  static void wait_for_descriptor(std::chrono::nanoseconds delay) {
    const UniqueFd fd(checked(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "timerfd_create"));
    itimerspec once = {};
    once.it_value.tv_nsec = delay.count();
    checked(timerfd_settime(fd.get(), 0, &once, nullptr), "timerfd_settime");
    require_ok(wait_readable(fd.get()));
  }
};

// Three fibers cannot be divided evenly between two workers, so only moving them is fair.
struct FairTurnsDriver {
  static constexpr int kFibers = 3;
  static constexpr std::chrono::microseconds kTurn{20};

  Figures operator()(Fiberio& /*subject*/, std::int64_t turns) const {
    std::atomic<std::int64_t> left = turns;
    std::array<double, kFibers> taken = {};
    const auto start = Clock::now();
    Fiberio::run_together(kFibers, [&](int fiber) {
      do {
        ++taken[fiber];
        compute_for(kTurn);
        this_fiber::yield();
      } while (--left > 0);
    });
    const auto [fewest, most] = std::ranges::minmax(taken);
    return {{kTime, nanoseconds_each(Clock::now() - start, turns)}, {"skew", most / fewest}};
  }
};

}  // namespace

Workload stuck_worker() {
  const std::vector<std::string> moving = {"fifo", "work-stealing"};
  const Target target = {.at_most = 20, .policies = moving};
  Workload workload = {
      .name = "stuck",
      .operations = 5,
      .contenders = {},
      .rows = {{"Stuck worker, timer's delay", "timer_ms", "ms", target},
               {"Stuck worker, descriptor's delay", "descriptor_ms", "ms", target}},
      .most_rounds = 3,
  };
  // The default policy moves no fiber, so it shows that the worker really is stuck.
  for (const std::string_view policy : {kDefaultPolicy, "work-stealing", "fifo"}) {
    workload.contenders.push_back(
        under_policy(built_in(policy), StuckWorkerDriver(), 2, Backend::epoll));
  }
  return workload;
}

Workload fair_turns() {
  return {
      .name = "fair-turns",
      .operations = 5'000,
      .contenders = policies_and({}, FairTurnsDriver(), 2),
      .rows = {{"3 busy fibers on 2 workers, most turns over fewest", "skew", "x"},
               {"3 busy fibers on 2 workers, a turn of 20 us", kTime, "ns"}},
  };
}

}  // namespace fiberio::bench
