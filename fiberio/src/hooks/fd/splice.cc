// splice and tee. SPLICE_F_NONBLOCK keeps a call from waiting for a pipe, but not for the file at
// its other end. So a blocking socket or device is polled before it is read. A blocking socket that
// polls as writable may still lack room for it all, so that is given copies by send.

#include <algorithm>
#include <array>
#include <climits>
#include <memory>

#include "hooks/fd/transfer.h"
#include "hooks/real.h"
#include "io/blocking_file.h"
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
    return !can_stall() || !call.attempt([&] { return probe(call.fd(), direction); }).would_block();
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

// Sends what a pipe holds to a blocking socket. Bytes are looked at through tee, and leave the pipe
// only once they have been sent, so none is lost if the call ends early.
class PipeSender {
 public:
  PipeSender(FdCall& pipe, FdCall& socket, unsigned flags)
      : pipe_(pipe), socket_(socket), more_((flags & SPLICE_F_MORE) != 0 ? MSG_MORE : 0) {}

  // Returns kWouldBlock, with `pipe_is_empty` set, if there was nothing to send.
  IoResult send(std::size_t size) {
    std::array<int, 2> ends = {};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) return IoResult::failure(ENOMEM);
    const UniqueFd reader(ends[0]);
    const UniqueFd writer(ends[1]);
    std::size_t sent = 0;
    IoResult last;
    do {
      last = socket_.attempt([&] {
        return pipe_.attempt([&] { return send_piece(reader, writer, size - sent, sent == 0); });
      });
      sent += last.value;
      if (last.value > 0) socket_.restart_timeout();
    } while (last.would_block() ? !pipe_is_empty && (last = socket_.wait()).ok()
                                : last.value > 0 && sent < size);
    return sent == 0 ? last : IoResult{.value = sent};
  }

  bool pipe_is_empty = false;

 private:
  using Piece = std::array<char, std::size_t{64} * 1024>;

  IoResult send_piece(const UniqueFd& reader, const UniqueFd& writer, std::size_t most,
                      bool is_first) {
    const IoResult seen = IoResult::from_syscall(
        real::tee(pipe_.fd(), writer.get(), std::min(most, piece_->size()), SPLICE_F_NONBLOCK));
    pipe_is_empty = seen.would_block();
    if (seen.value == 0) return seen;
    real::read(reader.get(), piece_->data(), seen.value);
    const int flags = MSG_DONTWAIT | more_ | (is_first ? 0 : MSG_NOSIGNAL);
    const IoResult sent =
        IoResult::from_syscall(real::send(socket_.fd(), piece_->data(), seen.value, flags));
    if (!sent.ok()) return is_first ? sent : socket_.keep_error(sent);
    const iovec gone = {.iov_base = piece_->data(), .iov_len = sent.value};
    read_without_blocking(pipe_.fd(), {&gone, 1});
    return sent;
  }

  FdCall& pipe_;
  FdCall& socket_;
  const int more_;
  const std::unique_ptr<Piece> piece_ = std::make_unique_for_overwrite<Piece>();
};

// `pipe` is the end that the kernel looks at first.
IoResult move_when_ready(SpliceEnd& pipe, SpliceEnd& other, std::size_t size, unsigned flags,
                         SpliceCall plain) {
  const bool is_sent =
      other.may_wait && other.kind == FileKind::socket && other.direction == Direction::write;
  for (;;) {
    SpliceEnd* stalled = nullptr;
    if (is_sent) {
      PipeSender sender(pipe.call, other.call, flags);
      const IoResult result = sender.send(size);
      if (!result.would_block() || !sender.pipe_is_empty) return result;
      stalled = &pipe;
    } else if (!pipe.is_ready()) {
      stalled = &pipe;
    } else if (other.may_wait && !other.is_ready()) {
      stalled = &other;
    } else {
      const IoResult result = pipe.call.attempt(
          [&] { return other.call.attempt([&] { return plain(flags | SPLICE_F_NONBLOCK); }); });
      if (!result.would_block() || !pipe.may_wait) return result;
      if (other.can_stall() && !other.may_wait) return result;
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

  // With a pipe at each end the call itself can be tried, which also finds a pipe that is both.
  if (has_two_pipes) {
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

FIBERIO_HOOK(ssize_t, splice, int from, off64_t* from_offset, int to, off64_t* to_offset,
             size_t size, unsigned flags) {
  const auto plain = [=](unsigned used_flags) {
    return real::splice(from, from_offset, to, to_offset, size, used_flags);
  };
  const HookedFiber fiber;
  if (!fiber || size == 0 || size > SSIZE_MAX) return plain(flags);
  return splice_on(*fiber, {from, to, size, flags, from_offset != nullptr, to_offset != nullptr},
                   plain);
}

FIBERIO_HOOK(ssize_t, tee, int from, int to, size_t size, unsigned flags) {
  const auto plain = [=](unsigned used_flags) { return real::tee(from, to, size, used_flags); };
  const HookedFiber fiber;
  if (!fiber || size == 0) return plain(flags);
  return splice_on(*fiber,
                   {.from = from, .to = to, .size = size, .flags = flags, .needs_two_pipes = true},
                   plain);
}

}  // namespace fiberio::detail::hooks
