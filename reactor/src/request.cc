#include <cerrno>

#include <fiberio/reactor/detail/request.h>

namespace fiberio::detail {

// Asking again is how Linux tells whether a connection that is under way has been made.
IoResult Request::attempt_connect(int fd) const {
  const int error = libc.connect(fd, static_cast<sockaddr*>(data), size) == 0 ? 0 : last_error();
  if (error == EINPROGRESS || error == EALREADY || error == EINTR) return kWouldBlock;
  // EAGAIN means that there is no free local port, and no event would follow.
  if (error == EAGAIN) return IoResult::failure(EADDRNOTAVAIL);
  return IoResult::failure(error == EISCONN ? 0 : error);
}

}  // namespace fiberio::detail
