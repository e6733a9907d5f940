#include "io/transfer.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include <fiberio/runtime/this_fiber.h>

#include "io/blocking_file.h"

namespace fiberio::detail {
namespace {

using Kind = StreamTarget::Kind;

bool is_socket(Kind kind) { return kind == Kind::tcp || kind == Kind::socket; }

// The request as one attempt, under a use. FdContext::note_error says why the error is kept.
[[gnu::always_inline]] inline ssize_t attempt_on_socket(FdRef ref, const Request& request) {
  const ssize_t size = request.attempt(ref.fd);
  if (size < 0) ref.context->note_error(last_error());
  return size;
}

ssize_t read_syscall(FdRef ref, Kind kind, std::span<char> buffer) {
  if (is_socket(kind)) return attempt_on_socket(ref, Request::recv(buffer));
  return kind == Kind::file ? libc.read(ref.fd, buffer.data(), buffer.size())
                            : read_without_blocking(ref.fd, buffer);
}

[[gnu::always_inline]] inline IoResult send_on_socket(EdgeWait& writable, const Request& request) {
  return writable.perform(request, [&] { return attempt_on_socket(writable.ref(), request); });
}

bool has_hung_up(FdRef ref) {
  pollfd polled = {.fd = ref.fd, .events = 0, .revents = 0};
  call_on(ref, [&] { return poll_now(polled); });
  return polled.revents != 0;
}

enum class MayWait : bool { no, yes };

// A socket has given a read no bytes. That is its end, unless another call has taken a reset from
// the kernel. Such a call notes the reset before its use ends, and on a connection that has hung up
// every use ends soon: a syscall within moments, and a ring's operation once its worker polls.
[[gnu::noinline]] IoResult end_or_failure(FdRef ref, MayWait may_wait) {
  constexpr std::chrono::microseconds kPause{200};
  FdContext& context = *ref.context;
  for (Backoff backoff;; backoff.pause()) {
    const bool is_settled = !context.is_in_use(ref.generation) || !has_hung_up(ref);
    const int failure = context.failure();
    SpinGuard guard(context.lock());
    if (!context.is_open(ref.generation)) return IoResult::failure(EBADF);
    if (failure != 0) return IoResult::failure(failure);
    if (is_settled) {
      context.peer_has_ended = true;
      return {};
    }
    if (!context.has_operations()) continue;
    guard.unlock();
    if (may_wait == MayWait::no) return IoResult::failure(ECONNRESET);  // The safer guess.
    const Outcome outcome = interruption_in(this_fiber::sleep_for(kPause));
    if (outcome != Outcome::ok) return IoResult::of(outcome);
  }
}

IoResult after_read(FdRef ref, Kind kind, IoResult result, MayWait may_wait) {
  if (!result.ok() || !is_socket(kind)) return result;
  if (result.value == 0) return end_or_failure(ref, may_wait);
  ref.context->wrote_last = false;
  return result;
}

// Pipes have no MSG_NOSIGNAL. The signal goes to the writing thread, so it can be blocked there and
// then taken back, unless the program had blocked it itself.
[[gnu::noinline]] ssize_t write_without_sigpipe(int fd, Kind kind, std::span<const iovec> vectors) {
  sigset_t pipe_signal;
  sigset_t former;
  sigemptyset(&pipe_signal);
  sigaddset(&pipe_signal, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &pipe_signal, &former);
  const ssize_t size = kind == Kind::file
                           ? libc.writev(fd, vectors.data(), static_cast<int>(vectors.size()))
                           : write_without_blocking(fd, vectors);
  if (sigismember(&former, SIGPIPE) == 1) return size;

  // A write that was cut short may have raised it too.
  const int error = errno;
  const timespec no_wait = {};
  if (size >= 0 || error == EPIPE) sigtimedwait(&pipe_signal, nullptr, &no_wait);
  pthread_sigmask(SIG_SETMASK, &former, nullptr);
  errno = error;
  return size;
}

[[gnu::noinline]] IoResult gathering_write(EdgeWait& writable, Kind kind, std::string_view first,
                                           std::span<const std::string_view> rest) {
  std::array<iovec, 64> vectors;  // NOLINT(*-member-init): filled up to `count`.
  std::size_t count = 0;
  const auto add = [&](std::string_view piece) {
    vectors[count++] = {.iov_base = const_cast<char*>(piece.data()), .iov_len = piece.size()};
  };
  add(first);
  for (; !rest.empty() && count < vectors.size(); rest = rest.subspan(1)) add(rest.front());
  if (!is_socket(kind)) {
    return writable.retry([&](auto) {
      return write_without_sigpipe(writable.ref().fd, kind, std::span(vectors).first(count));
    });
  }
  msghdr message = {};
  message.msg_iov = vectors.data();
  message.msg_iovlen = count;
  return send_on_socket(writable, Request::sendmsg(message));
}

}  // namespace

IoResult read_some(EdgeWait& readable, Kind kind, std::span<char> buffer) {
  const FdRef ref = readable.ref();
  if (ref.context == nullptr) return IoResult::failure(EBADF);
  FdContext& context = *ref.context;
  const std::uint32_t known_edges = context.edges(Direction::read);
  if (is_socket(kind) && readable.has_ring()) {
    const IoResult result = readable.submit(Request::recv(buffer, context.likely_empty));
    if (result.ok()) context.likely_empty = result.value < buffer.size();
    if (result.error != EAGAIN) return after_read(ref, kind, result, MayWait::yes);
  } else if (kind == Kind::tcp && context.is_drained(known_edges)) {
    if (const IoResult waited = readable.wait(known_edges); !waited.ok()) return waited;
  }
  const IoResult result = readable.retry([&](std::uint32_t edges) {
    const ssize_t size = read_syscall(ref, kind, buffer);
    if (kind == Kind::tcp && size > 0 && size < std::ssize(buffer)) context.mark_drained(edges);
    return size;
  });
  return after_read(ref, kind, result, MayWait::yes);
}

IoResult read_now(FdRef ref, Kind kind, std::span<char> buffer) {
  const IoResult result = call_on(ref, [&] { return read_syscall(ref, kind, buffer); });
  return after_read(ref, kind, result, MayWait::no);
}

IoResult write_some(EdgeWait& writable, Kind kind, std::string_view first,
                    std::span<const std::string_view> rest) {
  if (!is_socket(kind) || !rest.empty()) return gathering_write(writable, kind, first, rest);
  return send_on_socket(writable, Request::send(first));
}

IoResult shut_down_writing(FdRef ref) {
  const IoResult result = call_on(ref, [&] { return ::shutdown(ref.fd, SHUT_WR); });
  if (result.error != ENOTSOCK) return result;
  const IoResult flags = call_on(ref, [&] { return ::fcntl(ref.fd, F_GETFL); });
  if (!flags.ok() || (flags.value & O_ACCMODE) != O_WRONLY) return result;
  ref.context->close(ref.generation);
  return {};
}

}  // namespace fiberio::detail
