// recvmmsg and sendmmsg. Each attempt is the real call on all the messages that are left, so a
// batch that need not wait is still one syscall.

#include <algorithm>
#include <climits>

#include "hooks/fd/transfer.h"
#include "hooks/real.h"

namespace fiberio::detail::hooks {
namespace {

IoResult count_or_failure(std::size_t done, IoResult last) {
  return done == 0 ? last : IoResult{.value = done};
}

// As in the kernel, `timeout` is looked at only after a message has come, and ends no wait.
IoResult receive_batch(FdCall& call, std::span<mmsghdr> messages, int flags, timespec* timeout) {
  const TimePoint end = timeout != nullptr ? end_of(to_duration(*timeout)) : TimePoint::max();
  std::size_t done = 0;
  for (;;) {
    timespec left = {};
    const IoResult result = receive_some(call, flags, [&](int used_flags) {
      // An error that comes after some messages is left for the next call.
      if (done > 0 && (call.poll_now(0) & POLLERR) != 0) return 0;
      if (timeout != nullptr) left = to_timespec(end - now());
      return real::recvmmsg(call.fd(), &messages[done],
                            static_cast<unsigned>(messages.size() - done), used_flags,
                            timeout != nullptr ? &left : nullptr);
    });
    if (result.value == 0) return count_or_failure(done, result);
    done += result.value;
    if (timeout != nullptr) *timeout = left;
    const bool time_is_up = timeout != nullptr && to_duration(left).count() == 0;
    if (done == messages.size() || time_is_up || (flags & (MSG_WAITFORONE | MSG_DONTWAIT)) != 0 ||
        !call.is_blocking()) {
      return {.value = done};
    }
    call.note_progress();
    call.restart_timeout();  // The socket's own is for each message.
  }
}

// A stream socket may have taken only part of a message. Returns whether it has all gone now.
bool send_rest_of(FdCall& call, mmsghdr& message, int flags) {
  Remainder rest({message.msg_hdr.msg_iov, message.msg_hdr.msg_iovlen});
  rest.advance(message.msg_len);
  if (!rest.empty()) send_rest(call, message.msg_hdr, flags, rest);
  message.msg_len = static_cast<unsigned>(rest.done());
  return rest.empty();
}

IoResult send_batch(FdCall& call, std::span<mmsghdr> messages, int flags) {
  std::size_t done = 0;
  for (;;) {
    const IoResult result = send_some(call, messages[done].msg_hdr, flags, [&](int used_flags) {
      return real::sendmmsg(call.fd(), &messages[done],
                            static_cast<unsigned>(messages.size() - done), used_flags);
    });
    if (result.value == 0) return count_or_failure(done, result);
    done += result.value;
    mmsghdr& last = messages[done - 1];
    const bool is_whole = done == messages.size() &&
                          last.msg_len >= size_of({last.msg_hdr.msg_iov, last.msg_hdr.msg_iovlen});
    if (is_whole || (flags & MSG_DONTWAIT) != 0 || !call.is_blocking() ||
        !send_rest_of(call, last, flags) || done == messages.size()) {
      return {.value = done};
    }
    call.note_progress();
    call.restart_timeout();
  }
}

}  // namespace

FIBERIO_WORKER_HOOK(int, recvmmsg, (fd, messages, count, flags, timeout), int fd, mmsghdr* messages,
                    unsigned count, int flags, timespec* timeout) {
  const HookedFiber fiber;
  if (!fiber || messages == nullptr || count == 0 || (timeout != nullptr && !is_valid(*timeout))) {
    return real::recvmmsg(fd, messages, count, flags, timeout);
  }
  return static_cast<int>(FdCall::make(*fiber, fd, Direction::read, [&](FdCall& call) {
    return receive_batch(call, {messages, count}, flags, timeout);
  }));
}

FIBERIO_WORKER_HOOK(int, sendmmsg, (fd, messages, count, flags), int fd, mmsghdr* messages,
                    unsigned count, int flags) {
  const HookedFiber fiber;
  if (!fiber || messages == nullptr || count == 0)
    return real::sendmmsg(fd, messages, count, flags);
  return static_cast<int>(FdCall::make(*fiber, fd, Direction::write, [&](FdCall& call) {
    return send_batch(call, {messages, std::min<unsigned>(count, IOV_MAX)}, flags);
  }));
}

}  // namespace fiberio::detail::hooks
