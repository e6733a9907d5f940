#include <sys/timerfd.h>

#include <algorithm>
#include <cerrno>

#include <fiberio/reactor/detail/timer_fd.h>
#include <fiberio/reactor/detail/timespec.h>

#include "syscall_checks.h"

namespace fiberio::detail {

TimerFd::TimerFd()
    : fd_(throw_if_failed(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK),
                          "timerfd_create")) {}

void TimerFd::set(TimePoint time) const {
  itimerspec setting = {};  // A time of zero disarms it.
  if (time != TimePoint::max()) {
    setting.it_value =
        to_timespec(std::max(time, TimePoint(TimePoint::duration(1))).time_since_epoch());
  }
  if (timerfd_settime(fd(), TFD_TIMER_ABSTIME, &setting, nullptr) != 0) {
    fatal_syscall(errno, "timerfd_settime");
  }
}

}  // namespace fiberio::detail
