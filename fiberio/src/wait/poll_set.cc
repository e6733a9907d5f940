#include "wait/poll_set.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <fiberio/reactor/detail/libc.h>

namespace fiberio::detail {

IoResult PollSet::add(pollfd entry) {
  if (!epoll_) {
    unblocker_ = UniqueFd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (unblocker_) epoll_ = UniqueFd(epoll_create1(EPOLL_CLOEXEC));
    if (!epoll_) return IoResult::failure(last_error());
    entries_ = {{{.fd = unblocker_.get(), .events = POLLIN, .revents = 0},
                 {.fd = epoll_.get(), .events = POLLIN, .revents = 0}}};
  }
  const auto control = [&](int operation) {
    // poll and epoll give their events the same numbers.
    epoll_event event = {.events = static_cast<std::uint32_t>(entry.events), .data = {}};
    return IoResult::from_syscall(libc.epoll_ctl(epoll_.get(), operation, entry.fd, &event));
  };
  added_.push_back(entry);
  if (const IoResult result = control(EPOLL_CTL_ADD); result.error != EEXIST) return result;
  for (const pollfd& each : added_) {
    if (each.fd == entry.fd) entry.events = static_cast<short>(entry.events | each.events);
  }
  return control(EPOLL_CTL_MOD);
}

}  // namespace fiberio::detail
