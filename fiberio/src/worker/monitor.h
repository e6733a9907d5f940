#pragma once

#include <chrono>
#include <mutex>

#include <fiberio/reactor/detail/unique_fd.h>

namespace fiberio::detail {

// Where fibers may move, one that keeps its worker must not hold up the descriptors and timers that
// happen to be that worker's. So while any worker is awake the monitor ticks every few
// milliseconds. A tick wakes one sleeping worker, which polls on behalf of those that are stuck.
// With all workers asleep there are no ticks. Operations in a stuck worker's Ring are beyond help,
// since only its own thread can reap them.
class Monitor {
 public:
  static constexpr std::chrono::milliseconds kPeriod{4};
  // A worker that has not polled for this long is stuck.
  static constexpr std::chrono::milliseconds kStuckAfter{2};

  Monitor();  // Throws std::system_error.

  // A timerfd for every worker's epoll set.
  [[nodiscard]] int tick_fd() const { return timer_.get(); }
  // Whoever collects a tick must call this, or the kernel sends no further one.
  void acknowledge_tick();

  // A worker adds 1 when it finds work, and -1 when it goes to sleep.
  void count_awake(int change);

 private:
  UniqueFd timer_;
  std::mutex mutex_;  // Guards the count, and keeps the timer's starts and stops in order.
  int awake_ = 0;
};

}  // namespace fiberio::detail
