#pragma once

#include <utility>

#include <absl/status/status.h>

#include <fiberio/io/detail/fd_case.h>

namespace fiberio {

// Wait until a read, or a write, would not block, as poll(2) does: they are level-triggered, an
// error or hang-up counts as ready, and regular files are always ready. Any descriptor will do, a
// stream's own included, and any number may wait on one.
//
// They fail by interruption, or with errno EBADF if the descriptor is not open or fiberio closes
// it meanwhile. Do not close it by other means while anyone is waiting.
absl::Status wait_readable(int fd);
absl::Status wait_writable(int fd);

// The same as cases for select. The handler takes no argument.
template <class Handler = detail::NoHandler>
auto on_readable(int fd, Handler handler = {}) {
  return detail::Handled<detail::FdCase, Handler>(std::move(handler), fd, Interest::read);
}
template <class Handler = detail::NoHandler>
auto on_writable(int fd, Handler handler = {}) {
  return detail::Handled<detail::FdCase, Handler>(std::move(handler), fd, Interest::write);
}

}  // namespace fiberio
