#include "worker/monitor.h"

#include <sys/timerfd.h>

#include <cerrno>
#include <cstdint>
#include <system_error>

#include <fiberio/reactor/detail/timespec.h>

namespace fiberio::detail {

Monitor::Monitor() : timer_(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) {
  if (!timer_) throw std::system_error(errno, std::generic_category(), "timerfd_create");
}

void Monitor::acknowledge_tick() {
  std::uint64_t ticks = 0;
  libc.read(tick_fd(), &ticks, sizeof ticks);  // It fails if another worker was first.
}

void Monitor::count_awake(int change) {
  const std::lock_guard guard(mutex_);
  const bool was_ticking = awake_ > 0;
  awake_ += change;
  if (was_ticking == (awake_ > 0)) return;
  const timespec period = was_ticking ? timespec() : to_timespec(kPeriod);
  const itimerspec setting = {.it_interval = period, .it_value = period};
  timerfd_settime(tick_fd(), 0, &setting, nullptr);
}

}  // namespace fiberio::detail
