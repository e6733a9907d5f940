#pragma once

// For rows that show the default policy on each back end, in a column named for that back end.

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "harness/workload.h"
#include "peers/bare_thread.h"
#include "workloads/subject.h"

namespace fiberio::bench {

// epoll, and io_uring where the kernel and the build have it.
inline std::vector<Backend> usable_backends() {
  if (!check_backend(Backend::io_uring).ok()) return {Backend::epoll};
  return {Backend::epoll, Backend::io_uring};
}

// The references run between the two back ends, since the cost of I/O drifts from second to second.
inline std::vector<Contender> each_backend_and(
    const std::vector<Contender>& references,
    const std::function<Figures(Backend, std::int64_t operations)>& measure) {
  std::vector<Contender> contenders;
  for (const Backend backend : usable_backends()) {
    contenders.push_back({name_of(backend), std::bind_front(measure, backend), Side::fiberio});
  }
  contenders.insert(contenders.begin() + 1, references.begin(), references.end());
  return contenders;
}

using Measure = std::function<Figures(std::int64_t operations)>;

// Runs `in_fiber` on one worker of each back end, and `floor` on a thread with no runtime.
inline std::vector<Contender> beside_floor(const Measure& in_fiber, const Measure& floor) {
  const auto on_bare_thread = [floor](std::int64_t operations) {
    return BareThread::run([&] { return floor(operations); });
  };
  const auto on_worker = [in_fiber](Backend backend, std::int64_t operations) {
    return Fiberio(built_in(kDefaultPolicy), 1, backend).run([&] { return in_fiber(operations); });
  };
  return each_backend_and({{BareThread::kName, on_bare_thread}}, on_worker);
}

inline Target on_each_backend(Target target) {
  target.policies = {name_of(Backend::epoll), name_of(Backend::io_uring)};
  return target;
}

inline Target times_floor(double factor) {
  return on_each_backend(times(factor, BareThread::kName));
}

}  // namespace fiberio::bench
