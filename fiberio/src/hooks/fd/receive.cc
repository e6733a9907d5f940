#include <sys/ioctl.h>

#include <algorithm>

#include "hooks/fd/transfer.h"
#include "hooks/real.h"

namespace fiberio::detail::hooks {
namespace {

// Urgent data and the error queue are never waited for, where the socket has such things.
bool never_waits(const FdCall& call, int flags) {
  if ((flags & MSG_DONTWAIT) != 0) return true;
  if ((flags & MSG_OOB) != 0 && call.is_stream()) return true;
  return (flags & MSG_ERRQUEUE) != 0 && !call.is_local() &&
         call.socket_option(SO_DOMAIN) != AF_NETLINK;
}

// How many bytes the kernel would wait for, if that is more than it has given.
std::size_t bytes_due(FdCall& call, int flags, std::size_t given, std::size_t room) {
  const std::size_t due = (flags & MSG_WAITALL) != 0 ? room : std::min(room, call.low_water_mark());
  const bool waits =
      given < due && !never_waits(call, flags) && call.is_stream() && call.is_blocking();
  return waits ? due : 0;
}

// A read of a Unix socket ends with the first descriptors that it meets.
bool brought_descriptors(msghdr& message) {
  for (cmsghdr* part = CMSG_FIRSTHDR(&message); part != nullptr;
       part = CMSG_NXTHDR(&message, part)) {
    if (part->cmsg_level == SOL_SOCKET && part->cmsg_type == SCM_RIGHTS) return true;
  }
  return false;
}

// TCP stops at the urgent mark, and leaves a reset for the next call to report.
bool must_stop_short(const FdCall& call) {
  int unread = 0;
  return sockatmark(call.fd()) == 1 ||
         (call.has_hung_up() && ioctl(call.fd(), FIONREAD, &unread) == 0 && unread == 0);
}

[[gnu::noinline]] std::size_t receive_rest(FdCall& call, msghdr& message, std::size_t control_size,
                                           int flags, std::size_t given, std::size_t due) {
  const bool local = call.is_local();
  Remainder rest({message.msg_iov, message.msg_iovlen});
  rest.advance(given);
  while (rest.done() < due && !brought_descriptors(message)) {
    msghdr next = message_of(rest.parts().data(), rest.parts().size());
    next.msg_control = message.msg_control;
    next.msg_controllen = control_size;
    call.note_progress();
    const IoResult result = call.retry([&] {
      if (!local && must_stop_short(call)) return IoResult();
      const IoResult received =
          IoResult::from_syscall(real::recvmsg(call.fd(), &next, flags | MSG_DONTWAIT));
      return local ? received : call.keep_error(received);
    });
    if (result.value == 0) break;
    rest.advance(result.value);
    message.msg_controllen = next.msg_controllen;
    message.msg_flags |= next.msg_flags;
  }
  return rest.done();
}

// Each peek starts from the beginning. A Unix socket's does not wait for more.
[[gnu::noinline]] std::size_t peek_again(FdCall& call, msghdr& message, std::size_t control_size,
                                         int flags, std::size_t given, std::size_t due) {
  if (call.is_local()) return given;
  for (bool last = false; given < due && !last;) {
    last = !call.wait().ok();
    const IoResult result = call.attempt([&] {
      last |= (call.poll_now(POLLRDHUP | POLLPRI) & (POLLRDHUP | POLLPRI | POLLHUP)) != 0;
      message.msg_controllen = control_size;
      return real::recvmsg(call.fd(), &message, flags | MSG_DONTWAIT);
    });
    if (result.value == 0) break;
    given = result.value;
  }
  return given;
}

}  // namespace

IoResult receive_some(FdCall& call, int flags, SocketCall whole) {
  if ((flags & (MSG_DONTWAIT | MSG_OOB | MSG_ERRQUEUE)) != 0) call.forbid_yield();
  if ((flags & (MSG_PEEK | MSG_OOB | MSG_ERRQUEUE)) == 0) call.consume();
  if (flags == 0) call.wait_if_drained();
  for (;;) {
    const IoResult result = call.attempt([&] { return whole(flags | MSG_DONTWAIT); });
    const bool is_end = result.ok() && result.value == 0;
    if (const int error = is_end ? call.take_error() : 0) return IoResult::failure(error);
    if (!result.would_block() || never_waits(call, flags) || !call.may_wait()) {
      return result;
    }
    // A datagram socket that has been shut down tells only a blocking call, and at once.
    if (call.has_waited() && (call.poll_now(POLLRDHUP) & POLLRDHUP) != 0) {
      return call.attempt([&] { return whole(flags); });
    }
    if (const IoResult woken = call.wait(); !woken.ok()) return woken;
  }
}

[[gnu::flatten]] IoResult receive_from_socket(FdCall& call, msghdr& message, int flags,
                                              SocketCall whole) {
  const std::size_t control_size = message.msg_controllen;
  const IoResult first = receive_some(call, flags, whole);
  if (first.error == EBADF) return first;
  // The message's buffers are read only after a success, which shows that their pointers are valid.
  const std::size_t room = first.value == 0 ? 0 : size_of({message.msg_iov, message.msg_iovlen});
  // Under kernel TLS, a read that takes control messages also ends where a record does.
  if (flags == 0 && control_size == 0 && first.value < room) call.note_short_read();
  const std::size_t due = first.value < room ? bytes_due(call, flags, first.value, room) : 0;
  if (due == 0) return first;
  const auto go_on = (flags & MSG_PEEK) != 0 ? peek_again : receive_rest;
  return {.value = go_on(call, message, control_size, flags, first.value, due)};
}

}  // namespace fiberio::detail::hooks
