// connect has no flag to keep it from blocking.

#include <sys/ioctl.h>

#include "hooks/fd/fd_call.h"
#include "hooks/real.h"

namespace fiberio::detail::hooks {
namespace {

// The one place where O_NONBLOCK is changed: for the length of this syscall, on a socket that is
// not yet good for anything else.
int connect_without_waiting(int fd, const sockaddr* address, socklen_t size) {
  int nonblocking = 1;
  real::ioctl(fd, FIONBIO, &nonblocking);
  const int result = real::connect(fd, address, size);
  const int error = errno;
  nonblocking = 0;
  real::ioctl(fd, FIONBIO, &nonblocking);
  errno = error;
  return result;
}

// If the attempt has failed, sets errno and readies the socket for another, as a blocking call
// would. A second connect could dial again, if a shutdown has ended the first.
bool take_failure(const FdCall& call) {
  const int error = call.has_hung_up() ? call.socket_option(SO_ERROR) : 0;
  if (error == 0) return false;
  const sockaddr nowhere = {.sa_family = AF_UNSPEC, .sa_data = {}};
  real::connect(call.fd(), &nowhere, sizeof nowhere);
  errno = error;
  return true;
}

IoResult connect_socket(FdCall& call, const sockaddr* address, socklen_t size) {
  const int type = call.socket_option(SO_TYPE);
  if ((type != SOCK_STREAM && type != SOCK_SEQPACKET) || !call.is_blocking()) {
    call.forbid_yield();
    return IoResult::from_syscall(real::connect(call.fd(), address, size));
  }
  const IoResult first =
      call.attempt([&] { return connect_without_waiting(call.fd(), address, size); });
  for (IoResult result = first;;) {
    // Nothing announces room in a Unix listener's backlog.
    const bool is_full = result.would_block() && call.is_local();
    if (!is_full && result.error != EINPROGRESS && result.error != EALREADY) return result;
    const IoResult woken = is_full ? call.wait_a_while() : call.wait();
    if (!woken.ok()) return woken.would_block() ? first : woken;
    // Only a second connect tells the socket that the first has succeeded.
    result = call.attempt([&] {
      return !is_full && take_failure(call) ? -1
                                            : connect_without_waiting(call.fd(), address, size);
    });
    if (result.error == EISCONN) return {};
  }
}

}  // namespace

FIBERIO_WORKER_HOOK(int, connect, (fd, address, size), int fd, const sockaddr* address,
                    socklen_t size) {
  const HookedFiber fiber;
  if (!fiber) return real::connect(fd, address, size);
  return static_cast<int>(FdCall::make(*fiber, fd, Direction::write, [&](FdCall& call) {
    return connect_socket(call, address, size);
  }));
}

}  // namespace fiberio::detail::hooks
