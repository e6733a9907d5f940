#pragma once

#include <cstdint>

namespace fiberio::detail {

// The epoll set of a Reactor, as an FdContext sees it. Any thread may call these.
class Poller {
 public:
  // Adds or changes a registration, and returns epoll_ctl's errno or 0. `known` is a guess at
  // whether the descriptor is in the set already.
  virtual int watch(int fd, std::uint32_t generation, std::uint32_t events, bool known) = 0;
  virtual void unwatch(int fd) = 0;

 protected:
  ~Poller() = default;
};

}  // namespace fiberio::detail
