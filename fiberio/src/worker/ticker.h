#pragma once

#include <atomic>
#include <chrono>
#include <mutex>

#include <fiberio/reactor/detail/timer_fd.h>
#include <fiberio/runtime/clock.h>
#include <fiberio/schedulers/detail/relaxed.h>

namespace fiberio::detail {

// The one-shot timer that wakes the Monitor. A busy worker that needs watching asks for a tick, and
// at each tick the monitor asks again on behalf of those that still do. So an idle runtime has
// none, and however often its workers wake, they set the timer at most once for each tick.
//
// A worker writes its state, fences and reads `next_tick_`. The monitor clears `next_tick_`, fences
// and reads the states. So one of the two asks for the next tick.
class Ticker {
 public:
  static constexpr std::chrono::microseconds kShortPeriod{1000};
  static constexpr std::chrono::microseconds kLongPeriod{4000};

  // It is readable from a tick until acknowledge.
  [[nodiscard]] int fd() const { return timer_.fd(); }
  void acknowledge();

  // Any thread, after a fence.
  void tick_by(TimePoint time) {
    if (next_tick_.load(std::memory_order_relaxed) > time) advance_to(time);
  }

  // Whether a worker has got stuck lately, so that it pays to look for that often.
  Relaxed<bool> is_alert;

 private:
  void advance_to(TimePoint time);

  const TimerFd timer_;
  std::mutex mutex_;  // Held while the timer and `next_tick_` change.
  std::atomic<TimePoint> next_tick_ = TimePoint::max();
};

}  // namespace fiberio::detail
