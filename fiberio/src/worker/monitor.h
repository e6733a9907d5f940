#pragma once

#include <chrono>
#include <mutex>

#include <fiberio/reactor/detail/unique_fd.h>

namespace fiberio::detail {

// Where fibers may move, one that keeps its worker must not hold up the descriptors and timers that
// happen to be that worker's. So while any worker is awake a bell rings every few milliseconds, and
// wakes one that sleeps, which polls for those that have not. With all asleep the bell is silent.
// Operations in a stuck worker's Ring are beyond help, since only its own thread can reap them.
//
// The bell is one timerfd in every worker's epoll set. It rings again only once it has been read.
class Monitor {
 public:
  static constexpr std::chrono::milliseconds kPeriod{4};
  // A worker that has not polled for this long is stuck.
  static constexpr std::chrono::milliseconds kPatience{2};

  Monitor();  // Throws std::system_error.

  [[nodiscard]] int bell() const { return bell_.get(); }
  void answer_bell();

  // A worker counts from when it finds work until it sleeps.
  void count_awake(int change);

 private:
  UniqueFd bell_;
  std::mutex mutex_;  // Keeps starting and stopping the bell in order.
  int awake_ = 0;
};

}  // namespace fiberio::detail
