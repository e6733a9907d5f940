// accept has no flag to keep it from blocking, so it is called once poll has seen a connection.
// Fibers take a lock across the two. A plain thread or another process can still take the
// connection first, so where there may be such a rival, the call goes to accept_on_thread.

#include <mutex>

#include "hooks/fd/fd_call.h"
#include "hooks/real.h"
#include "io/fd_operation.h"
#include "net/blocking_accept.h"

namespace fiberio::detail::hooks {
namespace {

using Accept = absl::FunctionRef<int(int listener)>;

// Until this is set, any listener is one that another process made. It orders nothing.
constinit std::atomic<bool> has_listened = false;

// There is one mutex for all listeners, since several numbers may stand for one.
constinit std::mutex accept_mutex;

IoResult accept_here(int listener, Accept plain) {
  const std::lock_guard guard(accept_mutex);
  const IoResult ready = probe(listener, Direction::read);
  return ready.ok() ? IoResult::from_syscall(plain(listener)) : ready;
}

IoResult accept_beside_rivals(FdCall& call, Accept plain) {
  const Tie tie;
  const IoResult result = accept_on_thread(call.ref(), plain, call.end());
  // The kernel's own call needs neither a thread nor a second descriptor.
  if (result.error == ENOBUFS || result.error == EMFILE) {
    return call.attempt([&] { return accept_here(call.fd(), plain); });
  }
  call.note_progress();
  return result;
}

IoResult accept_connection(FdCall& call, Accept plain) {
  call.consume();
  for (;;) {
    const bool has_rivals = listeners_may_be_shared.load(std::memory_order_relaxed) ||
                            !has_listened.load(std::memory_order_relaxed);
    IoResult result = call.attempt([&] {
      return has_rivals ? probe(call.fd(), Direction::read) : accept_here(call.fd(), plain);
    });
    if (has_rivals && result.ok()) result = accept_beside_rivals(call, plain);
    if (result.error == EINTR) continue;
    if (!result.would_block()) return result;
    if (const IoResult woken = call.wait(); !woken.ok()) return woken;
  }
}

[[gnu::noinline]] int accept_on(FiberState& fiber, int fd, Accept plain) {
  return static_cast<int>(FdCall::make(fiber, fd, Direction::read, [&](FdCall& call) {
    const bool may_wait = call.is_blocking() && call.socket_option(SO_ACCEPTCONN) != 0;
    return may_wait ? accept_connection(call, plain) : IoResult::from_syscall(plain(fd));
  }));
}

template <class Plain>
int accept_with(const HookedFiber& fiber, int fd, Plain plain) {
  if (fiber) return accept_on(*fiber, fd, plain);
  if (!listeners_may_be_shared.load(std::memory_order_relaxed)) {
    listeners_may_be_shared.store(true, std::memory_order_relaxed);
  }
  return plain(fd);
}

}  // namespace

FIBERIO_HOOK(int, listen, int fd, int backlog) {
  has_listened.store(true, std::memory_order_relaxed);
  return real::listen(fd, backlog);
}

FIBERIO_HOOK(int, accept, int fd, sockaddr* address, socklen_t* size) {
  return accept_with(HookedFiber(), fd,
                     [=](int listener) { return real::accept(listener, address, size); });
}

FIBERIO_HOOK(int, accept4, int fd, sockaddr* address, socklen_t* size, int flags) {
  const auto plain = [=](int listener) { return real::accept4(listener, address, size, flags); };
  return (flags & ~(SOCK_CLOEXEC | SOCK_NONBLOCK)) != 0 ? plain(fd)
                                                        : accept_with(HookedFiber(), fd, plain);
}

}  // namespace fiberio::detail::hooks
