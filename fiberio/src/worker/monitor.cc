#include "worker/monitor.h"

#include <sys/timerfd.h>

#include <cerrno>
#include <cstdint>
#include <system_error>

#include <fiberio/reactor/detail/timespec.h>

namespace fiberio::detail {

Monitor::Monitor() : bell_(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) {
  if (!bell_) throw std::system_error(errno, std::generic_category(), "timerfd_create");
}

void Monitor::answer_bell() {
  std::uint64_t rings = 0;
  libc.read(bell(), &rings, sizeof rings);  // It fails if another worker was first.
}

void Monitor::count_awake(int change) {
  const std::lock_guard guard(mutex_);
  const bool was_ringing = awake_ > 0;
  awake_ += change;
  if (was_ringing == (awake_ > 0)) return;
  const timespec period = was_ringing ? timespec() : to_timespec(kPeriod);
  const itimerspec setting = {.it_interval = period, .it_value = period};
  timerfd_settime(bell(), 0, &setting, nullptr);
}

}  // namespace fiberio::detail
