#pragma once

#include <semaphore.h>

#include <cerrno>
#include <chrono>
#include <ctime>

#include <fiberio/reactor/detail/timespec.h>

namespace fiberio::detail {

// Counts rings for a thread that waits in the kernel, outside any runtime. Ringing never waits and
// is safe in a signal handler.
class Doorbell {
 public:
  using Clock = std::chrono::steady_clock;  // Not now(), which a simulation replaces.

  Doorbell() { sem_init(&rings_, 0, 0); }
  Doorbell(const Doorbell&) = delete;
  Doorbell& operator=(const Doorbell&) = delete;
  ~Doorbell() { sem_destroy(&rings_); }

  void ring() { sem_post(&rings_); }

  // Takes one ring. False if the time came first.
  bool wait_until(Clock::time_point time) {
    const timespec limit = to_timespec(time.time_since_epoch());
    while (sem_clockwait(&rings_, CLOCK_MONOTONIC, &limit) != 0) {
      if (errno != EINTR) return false;
    }
    return true;
  }

 private:
  sem_t rings_ = {};
};

}  // namespace fiberio::detail
