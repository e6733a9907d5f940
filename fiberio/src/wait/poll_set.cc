#include "wait/poll_set.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>

namespace fiberio::detail {

IoResult PollSet::add(pollfd entry) {
  if (!epoll_) {
    unblocker_ = UniqueFd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (unblocker_) epoll_ = UniqueFd(epoll_create1(EPOLL_CLOEXEC));
    if (!epoll_) return IoResult::failure(last_error());
    entries_ = {{{.fd = unblocker_.get(), .events = POLLIN, .revents = 0},
                 {.fd = epoll_.get(), .events = POLLIN, .revents = 0}}};
  }
  auto* known = std::ranges::find(added_, entry.fd, &pollfd::fd);
  const bool is_new = known == added_.end();
  if (is_new) known = &added_.emplace_back(entry);
  known->events = static_cast<short>(known->events | entry.events);
  // poll and epoll give their events the same numbers.
  epoll_event event = {.events = static_cast<std::uint32_t>(known->events), .data = {}};
  const int operation = is_new ? EPOLL_CTL_ADD : EPOLL_CTL_MOD;
  return IoResult::from_syscall(epoll_ctl(epoll_.get(), operation, entry.fd, &event));
}

}  // namespace fiberio::detail
