// splice and tee. SPLICE_F_NONBLOCK keeps a call from waiting for a pipe, but not for the file at
// its other end. So a blocking socket or device is polled before it is read. A blocking socket that
// polls as writable may still lack room for it all, so that goes by pipe_sender.h.

#include <climits>

#include "hooks/fd/pipe_sender.h"
#include "hooks/fd/transfer.h"
#include "hooks/real.h"
#include "io/fd_operation.h"

namespace fiberio::detail::hooks {
namespace {

// The caller's own call, with the given flags.
using SpliceCall = absl::FunctionRef<ssize_t(unsigned flags)>;

// One of a call's two descriptors.
struct SpliceEnd {
  SpliceEnd(FiberState& fiber, int fd, Direction side)
      : call(fiber, fd, side), direction(side), kind(kind_of_file(fd)) {
    if (kind != FileKind::socket) call.note_not_a_socket();
  }

  // Whether the file is ever anything but ready.
  [[nodiscard]] bool can_stall() const {
    return kind == FileKind::pipe || kind == FileKind::socket || kind == FileKind::device;
  }
  bool is_ready() {
    if (!can_stall()) return true;
    pollfd entry = poll_entry(call.fd(), direction);
    if (!call.attempt([&] { return poll_now(entry); }).ok()) return true;  // The call will fail.
    // A connection that says only this has something in its error queue, which ends no wait.
    return entry.revents != 0 && (entry.revents != POLLERR || !call.is_stream());
  }
  bool is_open_for_its_side() {
    return (call.status_flags() & O_ACCMODE) !=
           (direction == Direction::read ? O_WRONLY : O_RDONLY);
  }

  FdCall call;
  const Direction direction;
  const FileKind kind;
  bool may_wait = false;  // Whether the kernel would wait for this end.
};

// `pipe` is the end that the kernel looks at first. Returns null if the call would not block.
SpliceEnd* first_to_stall(SpliceEnd& pipe, SpliceEnd& other) {
  if (!pipe.is_ready()) return &pipe;
  return other.may_wait && !other.is_ready() ? &other : nullptr;
}

IoResult move_when_ready(SpliceEnd& pipe, SpliceEnd& other, std::size_t size, unsigned flags,
                         SpliceCall plain) {
  const bool is_sent =
      other.may_wait && other.kind == FileKind::socket && other.direction == Direction::write;
  const bool may_wait_for_either = pipe.may_wait && (other.may_wait || !other.can_stall());
  // From here on either number may be closed, while the call waits for the other.
  pipe.call.note_progress();
  other.call.note_progress();
  for (;;) {
    SpliceEnd* stalled = is_sent ? &pipe : first_to_stall(pipe, other);
    if (is_sent) {
      const bool has_more = (flags & SPLICE_F_MORE) != 0;
      if (const auto sent = send_from_pipe(pipe.call, other.call, size, has_more)) return *sent;
    } else if (stalled == nullptr) {
      const IoResult result = pipe.call.attempt(
          [&] { return other.call.attempt([&] { return plain(flags | SPLICE_F_NONBLOCK); }); });
      if (!result.would_block() || !may_wait_for_either) return result;
    }
    if (stalled != nullptr && !stalled->may_wait) return kWouldBlock;
    // If neither end has stalled, a rival has come between the polls and the call.
    const IoResult woken = stalled != nullptr ? stalled->call.wait() : other.call.wait_a_while();
    if (!woken.ok()) return woken;
  }
}

// Whether the kernel would refuse the call before it waits.
bool is_refused(SpliceEnd& from, SpliceEnd& to, bool has_from_offset, bool has_to_offset) {
  return (from.kind != FileKind::pipe && to.kind != FileKind::pipe) ||
         !from.is_open_for_its_side() || !to.is_open_for_its_side() ||
         (has_from_offset && from.can_stall()) || (has_to_offset && to.can_stall()) ||
         from.call.ref().context == nullptr || to.call.ref().context == nullptr;
}

struct SpliceRequest {
  int from;
  int to;
  std::size_t size;
  unsigned flags;
  bool has_from_offset = false;
  bool has_to_offset = false;
  bool needs_two_pipes = false;
};

IoResult splice_between(SpliceEnd& from, SpliceEnd& to, const SpliceRequest& request,
                        SpliceCall plain) {
  constexpr unsigned kKnownFlags =
      SPLICE_F_MOVE | SPLICE_F_NONBLOCK | SPLICE_F_MORE | SPLICE_F_GIFT;
  const bool has_two_pipes = from.kind == to.kind;
  if (is_refused(from, to, request.has_from_offset, request.has_to_offset) ||
      (request.flags & ~kKnownFlags) != 0 || (request.needs_two_pipes && !has_two_pipes)) {
    return IoResult::from_syscall(plain(request.flags));
  }
  SpliceEnd& pipe = from.kind == FileKind::pipe ? from : to;
  SpliceEnd& other = from.kind == FileKind::pipe ? to : from;
  pipe.may_wait = (request.flags & SPLICE_F_NONBLOCK) == 0 && pipe.call.is_blocking() &&
                  (!has_two_pipes || other.call.is_blocking());
  // The read of a Unix socket obeys the pipe's flag as well as its own.
  const bool follows_pipe = has_two_pipes || (&other == &from && other.call.is_local());
  other.may_wait =
      other.can_stall() && other.call.is_blocking() && (!follows_pipe || pipe.may_wait);
  if (!pipe.may_wait && !other.may_wait) return IoResult::from_syscall(plain(request.flags));

  // Where the call itself can be tried, that finds what poll does not: a pipe that is at both ends,
  // or that has never had a writer.
  if (has_two_pipes || !other.may_wait) {
    const IoResult result = IoResult::from_syscall(plain(request.flags | SPLICE_F_NONBLOCK));
    if (!result.would_block()) return result;
  }
  const IoResult result = move_when_ready(pipe, other, request.size, request.flags, plain);
  if (result.ok() && pipe.may_wait && other.may_wait) pipe.call.yield_if_due();
  return result;
}

ssize_t splice_on(FiberState& fiber, const SpliceRequest& request, SpliceCall plain) {
  return Call::make(fiber, [&](Call& /*call*/) {
    SpliceEnd from(fiber, request.from, Direction::read);
    SpliceEnd to(fiber, request.to, Direction::write);
    return splice_between(from, to, request, plain);
  });
}

}  // namespace

FIBERIO_WORKER_HOOK(ssize_t, splice, (from, from_offset, to, to_offset, size, flags), int from,
                    off64_t* from_offset, int to, off64_t* to_offset, size_t size, unsigned flags) {
  const auto plain = [=](unsigned used_flags) {
    return real::splice(from, from_offset, to, to_offset, size, used_flags);
  };
  const HookedFiber fiber;
  if (!fiber || size == 0 || size > SSIZE_MAX) return plain(flags);
  return splice_on(*fiber, {from, to, size, flags, from_offset != nullptr, to_offset != nullptr},
                   plain);
}

FIBERIO_WORKER_HOOK(ssize_t, tee, (from, to, size, flags), int from, int to, size_t size,
                    unsigned flags) {
  const auto plain = [=](unsigned used_flags) { return real::tee(from, to, size, used_flags); };
  const HookedFiber fiber;
  if (!fiber || size == 0) return plain(flags);
  return splice_on(*fiber,
                   {.from = from, .to = to, .size = size, .flags = flags, .needs_two_pipes = true},
                   plain);
}

}  // namespace fiberio::detail::hooks
