#include <cstring>
#include <vector>

#include "hooks/fd/transfer.h"
#include "hooks/real.h"

namespace fiberio::detail::hooks {
namespace {

// Descriptors go with the first bytes alone. Other ancillary data describes them all.
std::vector<char> control_without_descriptors(msghdr message) {
  std::vector<char> kept;
  for (cmsghdr* part = CMSG_FIRSTHDR(&message); part != nullptr;
       part = CMSG_NXTHDR(&message, part)) {
    if (part->cmsg_level == SOL_SOCKET && part->cmsg_type == SCM_RIGHTS) continue;
    const std::size_t start = kept.size();
    kept.resize(start + CMSG_ALIGN(part->cmsg_len));
    std::memcpy(&kept[start], part, part->cmsg_len);
  }
  return kept;
}

}  // namespace

IoResult send_some(FdCall& call, const msghdr& message, int flags, SocketCall whole) {
  if ((flags & MSG_DONTWAIT) != 0) call.forbid_yield();
  for (;;) {
    if (const int error = call.take_error()) return IoResult::failure(error);
    const IoResult result = call.attempt([&] { return whole(flags | MSG_DONTWAIT); });
    const bool is_connecting = result.error == EINPROGRESS;  // TCP Fast Open.
    if (!result.would_block() && !is_connecting) return result;
    if ((flags & MSG_DONTWAIT) != 0 || !call.is_blocking()) return result;
    if (is_connecting) flags &= ~MSG_FASTOPEN;
    // poll knows only of the peer that a Unix socket is connected to.
    const bool has_no_event =
        message.msg_name != nullptr && call.is_local() && (call.poll_now(POLLOUT) & POLLOUT) != 0;
    const IoResult woken = has_no_event ? call.wait_a_while() : call.wait();
    if (!woken.ok()) return woken;
  }
}

[[gnu::noinline]] void send_rest(FdCall& call, msghdr message, int flags, Remainder& rest) {
  std::vector<char> control = control_without_descriptors(message);
  message.msg_control = control.data();
  message.msg_controllen = control.size();
  // A send that has got anywhere raises no SIGPIPE, and it gets only one zero-copy notification.
  flags = (flags & ~(MSG_FASTOPEN | MSG_ZEROCOPY)) | MSG_DONTWAIT | MSG_NOSIGNAL;
  const bool local = call.is_local();
  while (!rest.empty()) {
    message.msg_iov = rest.parts().data();
    message.msg_iovlen = rest.parts().size();
    call.note_progress();
    // A Unix socket's timeout is for each wait, and TCP's for them all.
    if (local) call.restart_timeout();
    const IoResult result = call.retry([&] {
      // TCP leaves a reset for the next call to report.
      if (!local && call.has_hung_up()) return IoResult();
      const IoResult sent = IoResult::from_syscall(real::sendmsg(call.fd(), &message, flags));
      return local ? sent : call.keep_error(sent);
    });
    if (result.value == 0) return;
    rest.advance(result.value);
  }
}

[[gnu::flatten]] IoResult send_to_socket(FdCall& call, const msghdr& message, int flags,
                                         SocketCall whole) {
  const IoResult first = send_some(call, message, flags, whole);
  if (first.value == 0 || (flags & MSG_DONTWAIT) != 0) return first;
  const std::span<const iovec> parts(message.msg_iov, message.msg_iovlen);
  if (first.value >= size_of(parts) || !call.is_blocking()) return first;
  Remainder rest(parts);
  rest.advance(first.value);
  send_rest(call, message, flags, rest);
  return {.value = rest.done()};
}

}  // namespace fiberio::detail::hooks
