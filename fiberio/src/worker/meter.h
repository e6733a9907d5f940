#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>

#include <fiberio/runtime/clock.h>
#include <fiberio/schedulers/detail/relaxed.h>

namespace fiberio::detail {

// A worker's counters. The worker counts, except for its tickles and what the Monitor does for it.
// Any thread may read them, and they order nothing.
class WorkerMeter {
 public:
  using Nanoseconds = std::chrono::nanoseconds;

  // A stretch is time spent on fibers without a poll. It ends with a poll, or with running out.
  void begin_stretch(TimePoint time) { stretch_start_ = time; }
  void end_stretch(TimePoint time) { close_stretch(time, TimePoint::max()); }
  // In one step, so that no reader takes the worker for idle in between.
  void restart_stretch(TimePoint time) { close_stretch(time, time); }

  [[nodiscard]] bool is_busy() const { return stretch_start_.get() != TimePoint::max(); }
  // How long the present stretch has lasted, or zero.
  [[nodiscard]] Nanoseconds stretch_at(TimePoint time) const {
    return time - std::min(time, stretch_start_.get());
  }
  // These include the present stretch, and never return less than they did before.
  [[nodiscard]] Nanoseconds busy() const {
    const Nanoseconds finished = busy_;  // First, so that no stretch counts twice.
    return at_least_as_reported(finished + stretch_at(now()), reported_busy_);
  }
  [[nodiscard]] Nanoseconds longest_stretch() const {
    return at_least_as_reported(std::max(longest_.get(), stretch_at(now())), reported_longest_);
  }

  Relaxed<std::uint64_t> steals;
  Relaxed<std::uint64_t> polls;
  Relaxed<std::uint64_t> events;
  Relaxed<std::uint64_t> timers;
  Relaxed<std::uint64_t> events_by_monitor;
  Relaxed<std::uint64_t> timers_by_monitor;

 private:
  // A reader that races with the end of a stretch can miss it, or time it past its end. So readers
  // share the most that any of them has returned.
  static Nanoseconds at_least_as_reported(Nanoseconds value, std::atomic<Nanoseconds>& reported) {
    Nanoseconds most = reported.load(std::memory_order_relaxed);
    while (most < value &&
           !reported.compare_exchange_weak(most, value, std::memory_order_relaxed)) {
    }
    return std::max(most, value);
  }

  void close_stretch(TimePoint time, TimePoint next_start) {
    const Nanoseconds length = stretch_at(time);
    stretch_start_ = next_start;
    busy_ = busy_.get() + length;
    longest_ = std::max(longest_.get(), length);
  }

  Relaxed<TimePoint> stretch_start_ = TimePoint::max();
  Relaxed<Nanoseconds> busy_;
  Relaxed<Nanoseconds> longest_;
  mutable std::atomic<Nanoseconds> reported_busy_{};
  mutable std::atomic<Nanoseconds> reported_longest_{};

 public:
  alignas(64) std::atomic<std::uint64_t> tickles = 0;
};

}  // namespace fiberio::detail
