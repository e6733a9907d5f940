#pragma once

#include <chrono>
#include <cstdint>

#include <fiberio/schedulers/delay_histogram.h>

namespace fiberio {

// One worker's counters, from Runtime::stats. Each is read on its own, so on a busy runtime they
// are not from one instant.
struct WorkerStats {
  // A fiber counts for the worker that it is pinned to, else where it last ran, else where it was
  // spawned (worker 0, from another thread).
  std::uint64_t fibers_live = 0;      // Spawned and not finished.
  std::uint64_t fibers_runnable = 0;  // Ready, and waiting for a turn.

  // Since the runtime began. None of the rest ever decreases from one call to the next.
  std::uint64_t switches = 0;  // Turns that ended in a yield, a wait or the fiber's end.
  std::uint64_t steals = 0;    // Times it took fibers from another worker.
  std::uint64_t tickles = 0;   // Times another thread woke it.
  std::uint64_t polls = 0;     // Looks at its descriptors and timers, sleeps included.
  std::uint64_t events = 0;    // Descriptors found ready, and operations completed.
  std::uint64_t timers = 0;    // Alarms that fired.

  // Both include what is under way, so they grow while a worker is stuck.
  std::chrono::nanoseconds busy_time{};
  // The longest that it has run fibers without a poll.
  std::chrono::nanoseconds longest_poll_gap{};

  // From ready to running, for the fibers that it has run.
  DelayHistogram ready_delay = {};  // NOLINT(readability-redundant-member-init)
};

}  // namespace fiberio
