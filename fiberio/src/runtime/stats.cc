#include <algorithm>
#include <vector>

#include <fiberio/runtime/runtime.h>

#include "runtime/runtime_state.h"

namespace fiberio {

std::vector<WorkerStats> Runtime::stats() const {
  std::vector<WorkerStats> all;
  all.reserve(workers());
  for (int index = 0; index < workers(); ++index) {
    using detail::WorkerStatus;
    detail::Worker& worker = executor_->worker(index);
    const detail::WorkerMeter& meter = worker.meter();
    const WorkerStatus& status = worker.status();
    const std::int64_t live = std::max<std::int64_t>(
        status.fibers(WorkerStatus::unstarted) + status.fibers(WorkerStatus::started), 0);
    const std::int64_t not_runnable =
        status.fibers(WorkerStatus::waiting) + (worker.running() != nullptr ? 1 : 0);
    all.push_back({.fibers_live = static_cast<std::uint64_t>(live),
                   .fibers_runnable = static_cast<std::uint64_t>(
                       std::clamp<std::int64_t>(live - not_runnable, 0, live)),
                   .switches = worker.switches(),
                   .steals = meter.steals,
                   .tickles = meter.tickles.load(std::memory_order_relaxed),
                   .polls = meter.polls,
                   .events = meter.events,
                   .timers = meter.timers,
                   .busy_time = meter.busy(),
                   .longest_poll_gap = meter.longest_stretch()});
  }
  return all;
}

}  // namespace fiberio
