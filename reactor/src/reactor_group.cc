#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>

#include <fiberio/reactor/detail/reactor_group.h>
#include <fiberio/reactor/detail/timespec.h>

#include "syscall_checks.h"

namespace fiberio::detail {
namespace {

int register_edges(int epoll_fd, int operation, const UniqueFd& fd, std::uint32_t events) {
  epoll_event event = {.events = events | EPOLLET, .data = {.u64 = unsigned(fd.get())}};
  return epoll_ctl(epoll_fd, operation, fd.get(), &event);
}

}  // namespace

ReactorGroup::ReactorGroup()
    : always_readable_(throw_if_failed(eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")) {}

int ReactorGroup::add(int epoll_fd) {
  SharedTimer& timer =
      members_ < kMaxTimers ? timers_.emplace_back() : timers_[members_ % kMaxTimers];
  // Asking for EPOLLIN here would be a tickle already.
  throw_if_failed(register_edges(epoll_fd, EPOLL_CTL_ADD, always_readable_, 0), "epoll_ctl");
  throw_if_failed(register_edges(epoll_fd, EPOLL_CTL_ADD, timer.fd, EPOLLIN), "epoll_ctl");
  timer.sharers.push_back({.epoll_fd = epoll_fd});
  return members_++;
}

void ReactorGroup::tickle(int epoll_fd) const {
  // Linux allocates nothing for this, but its manual does not rule out a shortage.
  while (register_edges(epoll_fd, EPOLL_CTL_MOD, always_readable_, EPOLLIN) != 0) {
    if (errno != ENOMEM && errno != ENOSPC) fatal_syscall("epoll_ctl");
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
      tickle(sharer.epoll_fd);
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
    fatal_syscall("timerfd_settime");
  }
  expiry = time;
}

}  // namespace fiberio::detail
