#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <csignal>

#include <fiberio/reactor/detail/reactor_group.h>

#include "syscall_checks.h"

namespace fiberio::detail {
namespace {

constexpr sigset_t kEmptyMask = {};

}  // namespace

ReactorGroup::ReactorGroup()
    : always_readable_(throw_if_failed(eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")) {}

int ReactorGroup::add(const Poller& poller) {
  SharedTimer& timer =
      members_ < kMaxTimers ? timers_.emplace_back() : timers_[members_ % kMaxTimers];
  // Asking for the eventfd's EPOLLIN here would be a tickle already.
  throw_if_failed(poller.watch(always_readable_.get(), Poller::kOwnDescriptor, EPOLLET, false),
                  "epoll_ctl");
  throw_if_failed(
      poller.watch(timer.timer_fd.fd(), Poller::kOwnDescriptor, EPOLLIN | EPOLLET, false),
      "epoll_ctl");
  if (members_ == 1) {
    no_signals_ = UniqueFd(throw_if_failed(signalfd(-1, &kEmptyMask, SFD_CLOEXEC), "signalfd"));
  }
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

// Setting a mask cannot fail, and several threads may do it at once. ThreadSanitizer would report
// that as a race, since it treats libc's signalfd as a close and an open. Hence the raw syscall.
void ReactorGroup::recheck_signals() const {
  constexpr std::size_t kKernelMaskSize = (NSIG - 1) / CHAR_BIT;
  syscall(SYS_signalfd4, no_signals_.get(), &kEmptyMask, kKernelMaskSize, 0);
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
    timer.timer_fd.set(earliest);
    timer.expiry = earliest;
  }
}

}  // namespace fiberio::detail
