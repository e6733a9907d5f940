#pragma once

#include <sys/epoll.h>

#include <cstdint>

#include <fiberio/reactor/detail/io_result.h>
#include <fiberio/reactor/detail/libc.h>

namespace fiberio::detail {

// Changes the registrations in a Reactor's epoll set. Any thread may call these.
//
// An event's payload is the descriptor, with its generation in the upper half.
class Poller {
 public:
  // No FdContext has this generation. It marks the descriptors that only serve to wake a worker.
  static constexpr std::uint32_t kOwnDescriptor = 0;

  explicit Poller(int epoll_fd) : epoll_fd_(epoll_fd) {}

  // Adds or changes a registration. `known` is a guess at whether the descriptor is in the set.
  IoResult watch(int fd, std::uint32_t generation, std::uint32_t events, bool known) const {
    epoll_event event = {.events = events,
                         .data = {.u64 = (std::uint64_t{generation} << 32) | unsigned(fd)}};
    const auto control = [&](bool modify) {
      return IoResult::from_syscall(
          kernel->epoll_ctl(epoll_fd_, modify ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, fd, &event));
    };
    const IoResult result = control(known);
    return result.error == (known ? ENOENT : EEXIST) ? control(!known) : result;
  }

  // The call fails if a bare descriptor was closed unseen, and then there is nothing to remove.
  void unwatch(int fd) const { kernel->epoll_ctl(epoll_fd_, EPOLL_CTL_DEL, fd, nullptr); }

  [[nodiscard]] int epoll_fd() const { return epoll_fd_; }

 private:
  int epoll_fd_;
};

}  // namespace fiberio::detail
