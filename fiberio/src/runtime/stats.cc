#include <vector>

#include <fiberio/runtime/runtime.h>

#include "runtime/runtime_state.h"

namespace fiberio {

std::vector<WorkerStats> Runtime::stats() const {
  std::vector<WorkerStats> all;
  all.reserve(workers());
  for (int index = 0; index < workers(); ++index) {
    const detail::Worker& worker = state_->worker(index);
    const detail::WorkerMeter& meter = worker.meter();
    all.push_back({.switches = worker.switches(),
                   .steals = meter.steals,
                   .tickles = meter.tickles.load(std::memory_order_relaxed),
                   .polls = meter.polls,
                   .events = meter.events,
                   .timers = meter.timers,
                   .busy_time = meter.busy(),
                   .longest_poll_gap = meter.longest_stretch()});
  }
  // Counted here, so that spawning and waking pay nothing for it.
  state_->registry().for_each([&](detail::FiberState& fiber) {
    WorkerStats& stats = all[fiber.home()];
    ++stats.fibers_live;
    if (fiber.phase() == detail::FiberState::Phase::runnable) ++stats.fibers_runnable;
  });
  return all;
}

}  // namespace fiberio
