// The read and write families. Each is first tried as a socket call, which costs a socket nothing
// and tells it from any other file. A number that was lately another kind of file is looked at
// with fstat first, which such a file needs anyway.
//
// The usual path is inlined, since the processor mispredicts each return after a syscall.

#include <sys/eventfd.h>

#include <array>
#include <climits>
#include <optional>

#include "hooks/fd/transfer.h"
#include "hooks/real.h"

namespace fiberio::detail::hooks {
namespace {

// A request that is empty or too large passes through: the kernel answers it at once, and not as it
// would the same socket call.
bool moves_bytes(std::size_t size) { return size != 0 && size <= SSIZE_MAX; }
bool moves_bytes(const iovec* parts, int count) {
  return parts != nullptr && count > 0 && count <= IOV_MAX &&
         size_of({parts, static_cast<std::size_t>(count)}) != 0;
}

// The numbers that this thread has lately found to be no sockets, each plus one, in the place that
// its low bits choose. A stale entry costs one fstat.
[[gnu::tls_model(
    "initial-exec")]] constinit thread_local std::array<unsigned, 16> recent_files = {};

// Calls on_file(kind) if the descriptor is no socket, and otherwise on_socket(), which must fail
// with ENOTSOCK on anything else.
template <class OnSocket, class OnFile>
[[gnu::always_inline]] inline IoResult by_file_kind(int fd, OnSocket on_socket, OnFile on_file) {
  const unsigned entry = static_cast<unsigned>(fd) + 1;
  unsigned& place = recent_files[entry % recent_files.size()];
  if (place == entry) {
    if (const FileKind kind = kind_of_file(fd); kind != FileKind::socket) return on_file(kind);
    place = 0;
  }
  const IoResult result = on_socket();
  if (result.error != ENOTSOCK) return result;
  place = entry;
  return on_file(kind_of_file(fd));
}

// `plain` is the call to make if the descriptor is no socket. Without it, that fails with ENOTSOCK.
[[gnu::always_inline]] inline ssize_t read_any(FiberState& fiber, int fd, msghdr& message,
                                               int flags, SocketCall whole,
                                               std::optional<FileCall> plain = {}) {
  return FdCall::make(fiber, fd, Direction::read, [&](FdCall& call) {
    const auto on_socket = [&] { return receive_from_socket(call, message, flags, whole); };
    if (!plain) return on_socket();
    return by_file_kind(fd, on_socket, [&, own = *plain](FileKind kind) {
      return read_from_file(call, kind, {message.msg_iov, message.msg_iovlen}, own);
    });
  });
}

[[gnu::always_inline]] inline ssize_t write_any(FiberState& fiber, int fd, const msghdr& message,
                                                int flags, SocketCall whole,
                                                std::optional<FileCall> plain = {}) {
  return FdCall::make(fiber, fd, Direction::write, [&](FdCall& call) {
    const auto on_socket = [&] { return send_to_socket(call, message, flags, whole); };
    if (!plain) return on_socket();
    return by_file_kind(fd, on_socket, [&, own = *plain](FileKind kind) {
      return write_to_file(call, kind, {message.msg_iov, message.msg_iovlen}, own);
    });
  });
}

[[gnu::always_inline]] inline ssize_t read_on(FiberState& fiber, int fd, void* data, size_t size) {
  const iovec part = {.iov_base = data, .iov_len = size};
  msghdr message = message_of(&part, 1);
  return read_any(
      fiber, fd, message, 0, [&](int flags) { return real::recv(fd, data, size, flags); },
      [&] { return real::read(fd, data, size); });
}

[[gnu::always_inline]] inline ssize_t receive_on(FiberState& fiber, int fd, void* data, size_t size,
                                                 int flags, sockaddr* address,
                                                 socklen_t* address_size) {
  const iovec part = {.iov_base = data, .iov_len = size};
  msghdr message = message_of(&part, 1);
  return read_any(fiber, fd, message, flags, [&](int used_flags) {
    return real::recvfrom(fd, data, size, used_flags, address, address_size);
  });
}

[[gnu::always_inline]] inline ssize_t write_on(FiberState& fiber, int fd, const void* data,
                                               size_t size) {
  const iovec part = {.iov_base = const_cast<void*>(data), .iov_len = size};
  return write_any(
      fiber, fd, message_of(&part, 1), 0,
      [&](int flags) { return real::send(fd, data, size, flags); },
      [&] { return real::write(fd, data, size); });
}

[[gnu::always_inline]] inline ssize_t send_on(FiberState& fiber, int fd, const void* data,
                                              size_t size, int flags, const sockaddr* address,
                                              socklen_t address_size) {
  const iovec part = {.iov_base = const_cast<void*>(data), .iov_len = size};
  const msghdr message = message_of(&part, 1, address, address_size);
  return write_any(fiber, fd, message, flags, [&](int used_flags) {
    return real::sendto(fd, data, size, used_flags, address, address_size);
  });
}

}  // namespace

FIBERIO_WORKER_HOOK(ssize_t, read, (fd, data, size), int fd, void* data, size_t size) {
  const HookedFiber fiber;
  if (!fiber || !moves_bytes(size)) return real::read(fd, data, size);
  return read_on(*fiber, fd, data, size);
}

FIBERIO_WORKER_HOOK(ssize_t, readv, (fd, parts, count), int fd, const iovec* parts, int count) {
  const HookedFiber fiber;
  if (!fiber || !moves_bytes(parts, count)) return real::readv(fd, parts, count);
  msghdr message = message_of(parts, count);
  return read_any(
      *fiber, fd, message, 0, [&](int flags) { return real::recvmsg(fd, &message, flags); },
      [&] { return real::readv(fd, parts, count); });
}

FIBERIO_WORKER_HOOK(ssize_t, recv, (fd, data, size, flags), int fd, void* data, size_t size,
                    int flags) {
  const HookedFiber fiber;
  if (!fiber) return real::recv(fd, data, size, flags);
  return receive_on(*fiber, fd, data, size, flags, nullptr, nullptr);
}

FIBERIO_WORKER_HOOK(ssize_t, recvfrom, (fd, data, size, flags, address, address_size), int fd,
                    void* data, size_t size, int flags, sockaddr* address,
                    socklen_t* address_size) {
  const HookedFiber fiber;
  if (!fiber) return real::recvfrom(fd, data, size, flags, address, address_size);
  return receive_on(*fiber, fd, data, size, flags, address, address_size);
}

FIBERIO_WORKER_HOOK(ssize_t, recvmsg, (fd, message, flags), int fd, msghdr* message, int flags) {
  const HookedFiber fiber;
  if (!fiber || message == nullptr) return real::recvmsg(fd, message, flags);
  return read_any(*fiber, fd, *message, flags,
                  [&](int used_flags) { return real::recvmsg(fd, message, used_flags); });
}

FIBERIO_WORKER_HOOK(ssize_t, write, (fd, data, size), int fd, const void* data, size_t size) {
  const HookedFiber fiber;
  if (!fiber || size > SSIZE_MAX) return real::write(fd, data, size);
  return write_on(*fiber, fd, data, size);
}

FIBERIO_WORKER_HOOK(ssize_t, writev, (fd, parts, count), int fd, const iovec* parts, int count) {
  const HookedFiber fiber;
  if (!fiber || !moves_bytes(parts, count)) return real::writev(fd, parts, count);
  const msghdr message = message_of(parts, count);
  return write_any(
      *fiber, fd, message, 0, [&](int flags) { return real::sendmsg(fd, &message, flags); },
      [&] { return real::writev(fd, parts, count); });
}

FIBERIO_WORKER_HOOK(ssize_t, send, (fd, data, size, flags), int fd, const void* data, size_t size,
                    int flags) {
  const HookedFiber fiber;
  if (!fiber) return real::send(fd, data, size, flags);
  return send_on(*fiber, fd, data, size, flags, nullptr, 0);
}

FIBERIO_WORKER_HOOK(ssize_t, sendto, (fd, data, size, flags, address, address_size), int fd,
                    const void* data, size_t size, int flags, const sockaddr* address,
                    socklen_t address_size) {
  const HookedFiber fiber;
  if (!fiber) return real::sendto(fd, data, size, flags, address, address_size);
  return send_on(*fiber, fd, data, size, flags, address, address_size);
}

FIBERIO_WORKER_HOOK(ssize_t, sendmsg, (fd, message, flags), int fd, const msghdr* message,
                    int flags) {
  const HookedFiber fiber;
  if (!fiber || message == nullptr) return real::sendmsg(fd, message, flags);
  return write_any(*fiber, fd, *message, flags,
                   [&](int used_flags) { return real::sendmsg(fd, message, used_flags); });
}

// glibc's own forms of these would go to the kernel directly.

FIBERIO_EXPORT(int, eventfd_read, int fd, eventfd_t* value) {
  return hook_read(fd, value, sizeof *value) == sizeof *value ? 0 : -1;
}

FIBERIO_EXPORT(int, eventfd_write, int fd, eventfd_t value) {
  return hook_write(fd, &value, sizeof value) == sizeof value ? 0 : -1;
}

// _FORTIFY_SOURCE calls these. The same goes for them.

FIBERIO_EXPORT(ssize_t, __read_chk, int fd, void* data, size_t size, size_t room) {
  if (size > room) __chk_fail();
  return hook_read(fd, data, size);
}

FIBERIO_EXPORT(ssize_t, __recv_chk, int fd, void* data, size_t size, size_t room, int flags) {
  if (size > room) __chk_fail();
  return hook_recv(fd, data, size, flags);
}

FIBERIO_EXPORT(ssize_t, __recvfrom_chk, int fd, void* data, size_t size, size_t room, int flags,
               sockaddr* address, socklen_t* address_size) {
  if (size > room) __chk_fail();
  return hook_recvfrom(fd, data, size, flags, address, address_size);
}

}  // namespace fiberio::detail::hooks
