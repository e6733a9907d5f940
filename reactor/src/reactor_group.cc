#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <cerrno>

#include <fiberio/reactor/detail/reactor_group.h>
#include <fiberio/reactor/detail/timespec.h>

#include "syscall_checks.h"

namespace fiberio::detail {

ReactorGroup::ReactorGroup()
    : always_readable_(throw_if_failed(eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")) {}

int ReactorGroup::add(const Poller& poller) {
  SharedTimer& timer =
      members_ < kMaxTimers ? timers_.emplace_back() : timers_[members_ % kMaxTimers];
  // Asking for the eventfd's EPOLLIN here would be a tickle already.
  throw_if_failed(poller.watch(always_readable_.get(), Poller::kOwnDescriptor, EPOLLET, false),
                  "epoll_ctl");
  throw_if_failed(poller.watch(timer.fd.get(), Poller::kOwnDescriptor, EPOLLIN | EPOLLET, false),
                  "epoll_ctl");
  timer.sharers.push_back({.poller = poller});
  return members_++;
}

void ReactorGroup::tickle(const Poller& poller) const {
  for (;;) {
    const IoResult result =
        poller.watch(always_readable_.get(), Poller::kOwnDescriptor, EPOLLIN | EPOLLET, true);
    if (result.ok()) return;
    // Linux allocates nothing for this, but its manual does not rule out a shortage.
    if (result.error != ENOMEM && result.error != ENOSPC) fatal_syscall(result.error, "epoll_ctl");
  }
}

void ReactorGroup::set_alarm(int member, TimePoint deadline, TimePoint collected_at) {
  SharedTimer& timer = timers_[member % kMaxTimers];
  Sharer& caller = timer.sharers[member / kMaxTimers];
  const std::lock_guard guard(timer.mutex);
  caller.deadline = deadline;
  TimePoint earliest = TimePoint::max();
  for (Sharer& sharer : timer.sharers) {
    if (&sharer != &caller && sharer.deadline <= collected_at) {
      sharer.deadline = TimePoint::max();
      tickle(sharer.poller);
    }
    earliest = std::min(earliest, sharer.deadline);
  }
  // The caller may have collected such an expiry already, and so cannot count on it.
  if (timer.expiry <= collected_at) timer.expiry = TimePoint::max();
  // An expiry that is too early stays: one needless wakeup is cheaper than a syscall each time that
  // a Timeout ends in good time. With no deadline left it goes, so that an idle runtime is silent.
  if (earliest == TimePoint::max() ? timer.expiry != earliest : earliest < timer.expiry) {
    timer.program(earliest);
  }
}

ReactorGroup::SharedTimer::SharedTimer()
    : fd(throw_if_failed(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK),
                         "timerfd_create")) {}

void ReactorGroup::SharedTimer::program(TimePoint time) {
  itimerspec setting = {};  // A time of zero disarms it.
  if (time != TimePoint::max()) {
    setting.it_value = to_timespec(std::max(time.time_since_epoch(), TimePoint::duration(1)));
  }
  if (timerfd_settime(fd.get(), TFD_TIMER_ABSTIME, &setting, nullptr) != 0) {
    fatal_syscall(errno, "timerfd_settime");
  }
  expiry = time;
}

}  // namespace fiberio::detail
