#pragma once

#include <sys/socket.h>

#include <fiberio/reactor/detail/libc.h>

namespace fiberio::detail {

// An option at SOL_SOCKET, or zero if the descriptor has none such.
template <class T = int>
T socket_option(int fd, int name) {
  T value = {};
  socklen_t size = sizeof value;
  kernel->getsockopt(fd, SOL_SOCKET, name, &value, &size);
  return value;
}

}  // namespace fiberio::detail
