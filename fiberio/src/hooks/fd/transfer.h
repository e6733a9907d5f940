#pragma once

// Blocking reads and writes, made of attempts that do not block. After some bytes have moved, each
// reports those and not the failure that stopped it, as the kernel does.

#include "hooks/fd/fd_call.h"
#include "hooks/fd/file_kind.h"

namespace fiberio::detail::hooks {

inline msghdr message_of(const iovec* parts, std::size_t count, const sockaddr* address = nullptr,
                         socklen_t address_size = 0) {
  msghdr message = {};
  message.msg_name = const_cast<sockaddr*>(address);
  message.msg_namelen = address_size;
  message.msg_iov = const_cast<iovec*>(parts);
  message.msg_iovlen = count;
  return message;
}

// The caller's whole request, made with the given flags. `message` describes the same request.
using SocketCall = absl::FunctionRef<ssize_t(int flags)>;

// These fail with ENOTSOCK, and no effect, on anything but a socket.
IoResult receive_from_socket(FdCall& call, msghdr& message, int flags, SocketCall whole);
IoResult send_to_socket(FdCall& call, const msghdr& message, int flags, SocketCall whole);

// The first steps of those, which wait until `whole` has moved anything.
IoResult receive_some(FdCall& call, int flags, SocketCall whole);
IoResult send_some(FdCall& call, const msghdr& message, int flags, SocketCall whole);
// Goes on with a send on a stream socket, of which some has gone already.
void send_rest(FdCall& call, msghdr message, int flags, Remainder& rest);

// These are for any kind but a socket. `plain` is the caller's own read or write.
using FileCall = absl::FunctionRef<ssize_t()>;
IoResult read_from_file(FdCall& call, FileKind kind, std::span<const iovec> parts, FileCall plain);
IoResult write_to_file(FdCall& call, FileKind kind, std::span<const iovec> parts, FileCall plain);

}  // namespace fiberio::detail::hooks
