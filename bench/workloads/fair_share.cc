// Whether a group gets its share of the CPU beside one with many more fibers and longer turns.

#include <array>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <string>

#include <fiberio/fiberio.h>

#include "support/compute.h"
#include "workloads/subject.h"
#include "workloads/workloads.h"

namespace fiberio::bench {
namespace {

constexpr const char* kFairShare = "fair-share";

// Every fiber computes for a turn and yields, until the time is up.
struct ShareDriver {
  struct Group {
    int fibers;
    std::chrono::microseconds turn;
  };
  static constexpr std::array kGroups = {Group{2, std::chrono::microseconds(30)},
                                         Group{200, std::chrono::microseconds(300)}};
  static constexpr double kDuePercent = 75;

  Figures operator()(Fiberio& /*subject*/, std::int64_t milliseconds) const {
    std::array<std::atomic<Clock::rep>, kGroups.size()> computed = {};
    const auto start = Clock::now();
    const auto end = start + std::chrono::milliseconds(milliseconds);
    const auto take_turns = [&](int group) {
      for (auto began = Clock::now(); began < end; began = Clock::now()) {
        compute_for(kGroups[group].turn);
        computed[group] += (Clock::now() - began).count();
        this_fiber::yield();
      }
    };
    require_ok(with_scope([&](Scope& scope) {
      for (int group = 0; group < std::ssize(kGroups); ++group) {
        for (int i = 0; i < kGroups[group].fibers; ++i) {
          scope.spawn({.group = group}, [&take_turns, group] { take_turns(group); });
        }
      }
    }));

    const double percent =
        100 * static_cast<double>(computed[0]) / static_cast<double>(computed[0] + computed[1]);
    return {{kTime, nanoseconds_each(Clock::now() - start, milliseconds)},
            {"percent", percent},
            {"points_off", std::abs(percent - kDuePercent)}};
  }
};

}  // namespace

Workload shares_of_cpu(int workers) {
  const std::string count = std::to_string(workers);
  const std::string label = "3 to 1, " + count + (workers == 1 ? " worker, " : " workers, ");
  const NamedPolicy policy = {kFairShare, [] { return fair_share({3, 1}); }};
  return {
      .name = "share/" + count,
      .operations = 200,
      .contenders = {under_policy(policy, ShareDriver(), workers)},
      .rows = {{label + "first's share", "percent", "%"},
               {label + "off 75% by", "points_off", "points",
                Target{.at_most = 5, .policies = {kFairShare}}}},
  };
}

}  // namespace fiberio::bench
