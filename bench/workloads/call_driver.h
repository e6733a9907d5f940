#pragma once

// What the rows of the family `calls` share: one figure, for the default policy beside one rival.

#include <cstdint>
#include <functional>
#include <string>
#include <utility>

#include "harness/workload.h"
#include "support/thread_cpu_clock.h"
#include "workloads/subject.h"

namespace fiberio::bench {

// Does so many operations, and returns the nanoseconds that each took.
struct CallDriver {
  std::function<double(std::int64_t operations)> time;

  Figures operator()(auto& /*subject*/, std::int64_t operations) const {
    return {{kTime, time(operations)}};
  }
};

// The rival runs on a thread with no runtime. It is a peer unless it is named as the floor.
inline Workload call_row(const std::string& name, std::string label, std::int64_t operations,
                         const CallDriver& own, const std::string& rival_name,
                         const CallDriver& rival) {
  const auto on_fiber = [own](std::int64_t count) {
    return drive(Fiberio(built_in(kDefaultPolicy), 1), own, count);
  };
  const auto on_thread = [rival](std::int64_t count) { return drive(BareThread(), rival, count); };
  const Side side = rival_name == BareThread::kName ? Side::yardstick : Side::peer;
  return {.name = "calls/" + name,
          .operations = operations,
          .contenders = {{kDefaultPolicy, on_fiber, Side::fiberio}, {rival_name, on_thread, side}},
          .rows = {time_row(std::move(label))}};
}

inline double wall_time_each(std::int64_t operations, const std::function<void()>& all) {
  const auto start = Clock::now();
  all();
  return nanoseconds_each(Clock::now() - start, operations);
}

inline double cpu_time_each(std::int64_t operations, const std::function<void()>& all) {
  const ThreadCpuClock clock;
  const auto start = clock.now();
  all();
  return nanoseconds_each(clock.now() - start, operations);
}

}  // namespace fiberio::bench
