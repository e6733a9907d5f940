// How many requests miss their deadlines when more come than a worker can serve.

#include <chrono>
#include <cstdint>
#include <memory>
#include <random>

#include <fiberio/fiberio.h>

#include "deadline/deadline_policy.h"
#include "support/compute.h"
#include "workloads/subject.h"
#include "workloads/workloads.h"

namespace fiberio::bench {
namespace {

// Requests come at even intervals, half again as fast as they can be served, so that no policy can
// miss much less than a third. Each is allowed a time from when it was due, the same in every run.
struct OverloadDriver {
  static constexpr int kSteps = 6;
  static constexpr std::chrono::microseconds kStep{50};
  static constexpr std::chrono::microseconds kInterval = kSteps * kStep * 2 / 3;
  static constexpr int kLeastAllowedUs = 2'000;
  static constexpr int kMostAllowedUs = 20'000;

  Figures operator()(Fiberio& /*subject*/, std::int64_t requests) const {
    std::minstd_rand random;
    std::uniform_int_distribution allowed_us(kLeastAllowedUs, kMostAllowedUs);
    std::int64_t missed = 0;
    const auto start = Clock::now();
    require_ok(with_scope([&](Scope& scope) {
      for (std::int64_t i = 0; i < requests; ++i) {
        const auto due = start + (i * kInterval);
        // Sleeping until a past time would yield, and arrivals would slow down with the server.
        if (due > Clock::now()) require_ok(this_fiber::sleep_until(due));
        const auto deadline = due + std::chrono::microseconds(allowed_us(random));
        scope.spawn([&missed, deadline] { missed += serve_by(deadline) ? 0 : 1; });
      }
    }));
    return {{kTime, nanoseconds_each(Clock::now() - start, requests)},
            {"missed_percent", 100 * static_cast<double>(missed) / static_cast<double>(requests)}};
  }

  // Each step follows a yield, as it would a wait. A request gives up once it has expired.
  static bool serve_by(Clock::time_point deadline) {
    const Timeout timeout(deadline);
    for (int step = 0; step < kSteps; ++step) {
      this_fiber::yield();
      if (!this_fiber::check().ok()) return false;
      compute_for(kStep);
    }
    return Clock::now() <= deadline;
  }
};

}  // namespace

Workload deadlines_under_overload() {
  const NamedPolicy earliest = {"deadline",
                                [] { return std::make_unique<example::DeadlinePolicy>(); }};
  return {
      .name = "deadlines",
      .operations = 1500,
      .contenders = {under_policy(earliest, OverloadDriver()),
                     under_policy(built_in("fifo"), OverloadDriver())},
      .rows = {{"Deadlines missed at 150% load", "missed_percent", "%",
                Target{.at_most = 0.9, .times = "fifo", .policies = {earliest.name}}}},
  };
}

}  // namespace fiberio::bench
