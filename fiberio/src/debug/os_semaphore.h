#pragma once

#include <semaphore.h>

#include <cerrno>
#include <chrono>
#include <ctime>

#include <fiberio/reactor/detail/timespec.h>

#include "task/hooks_link.h"

namespace fiberio::detail {

// A semaphore for a thread that waits in the kernel, outside any runtime. Posting never waits, and
// is safe in a signal handler.
class OsSemaphore {
 public:
  using Clock = std::chrono::steady_clock;  // A simulation would replace fiberio::now.

  OsSemaphore() { sem_init(&semaphore_, 0, 0); }
  OsSemaphore(const OsSemaphore&) = delete;
  OsSemaphore& operator=(const OsSemaphore&) = delete;
  ~OsSemaphore() { sem_destroy(&semaphore_); }

  void post() { sem_post(&semaphore_); }

  // Takes one post. Returns false if the time came first.
  bool wait_until(Clock::time_point time) {
    const HooksOff off;
    const timespec limit = to_timespec(time.time_since_epoch());
    while (sem_clockwait(&semaphore_, CLOCK_MONOTONIC, &limit) != 0) {
      if (errno != EINTR) return false;
    }
    return true;
  }

 private:
  sem_t semaphore_ = {};
};

}  // namespace fiberio::detail
