// DescriptorStream's writes, and its ways to end. Each call copies what it needs before it can
// wait, since the stream may be gone by the time that the wait ends.
//
// The usual path is inlined whole, since the processor mispredicts each return after a syscall.

#include "io/descriptor_stream.h"

#include <fcntl.h>
#include <sys/uio.h>

#include <array>

#include <absl/cleanup/cleanup.h>

#include "io/blocking_file.h"
#include "io/delivery.h"
#include "io/fd_operation.h"
#include "io/fd_state.h"
#include "io/lingering_close.h"
#include "io/sigpipe.h"
#include "io/stream_errors.h"

namespace fiberio {
namespace detail {
namespace {

IoResult send_on_socket(FdOperation& operation, const Request& request) {
  return operation.perform(request, [&] { return FdState::of(operation.ref()).attempt(request); });
}

IoResult write_to_file(int fd, const StreamTarget& target, std::span<const iovec> vectors) {
  std::size_t size = 0;
  for (const iovec& each : vectors) size += each.iov_len;
  return without_sigpipe(size, [&] {
    if (target.kind == StreamTarget::Kind::blocking_file)
      return write_without_blocking(fd, vectors);
    return IoResult::from_syscall(
        libc.writev(fd, vectors.data(), static_cast<int>(vectors.size())));
  });
}

// Writes some bytes, from `first` and then from `rest`.
[[gnu::noinline]] IoResult write_pieces(FdOperation& operation, const StreamTarget& target,
                                        std::string_view first,
                                        std::span<const std::string_view> rest) {
  std::array<iovec, 64> vectors;  // NOLINT(*-member-init): it is filled up to `count`.
  std::size_t count = 0;
  const auto add = [&](std::string_view piece) {
    vectors[count++] = {.iov_base = const_cast<char*>(piece.data()), .iov_len = piece.size()};
  };
  add(first);
  for (; !rest.empty() && count < vectors.size(); rest = rest.subspan(1)) add(rest.front());
  if (!target.is_socket()) {
    return operation.retry(
        [&] { return write_to_file(operation.ref().fd, target, std::span(vectors).first(count)); });
  }
  msghdr message = {};
  message.msg_iov = vectors.data();
  message.msg_iovlen = count;
  return send_on_socket(operation, Request::sendmsg(message));
}

// Passes a cancellation point, and waits for the turn to write.
WriteLock::Guard lock_for_writing(Waiter& waiter, FdRef ref) {
  const IoResult started = IoResult::of(waiter.cancellation_point());
  if (!started.ok()) return WriteLock::Guard(started);
  if (ref.context == nullptr) return WriteLock::Guard(kNotOpen);
  return {&FdState::of(ref).write_lock, waiter, ref};
}

// The lock may have moved on to a later descriptor, whose writes say nothing about this one.
bool is_torn(FdRef ref) { return FdState::of(ref).write_lock.is_torn() && ref.is_open(); }

// Takes the turn to write, and calls write(operation, written), which counts its bytes in
// `written`.
template <class Write>
absl::StatusOr<std::size_t> write_in_turn(FdRef ref, const StreamTarget& target, Write write) {
  using LastWrite = WriteLock::LastWrite;
  const auto what = target.describe("write to ", ref.fd);
  Waiter& waiter = Waiter::current();
  FdOperation operation(waiter, ref, Direction::write);
  WriteLock::Guard guard = lock_for_writing(waiter, ref);
  if (!guard.result().ok()) return to_status(guard.result(), what);
  if (is_torn(ref)) return torn_error(what);

  std::size_t written = 0;
  const IoResult result = write(operation, written);
  if (result.ok() && written == 0) return 0;
  FdState::of(ref).wrote_last = true;
  if (result.ok()) {
    guard.record(LastWrite::succeeded);
    return written;
  }
  guard.record(written > 0 ? LastWrite::torn : LastWrite::failed);
  return to_status(result, what);
}

enum class Amount : bool { some, all };

absl::StatusOr<std::size_t> write_locked(FdRef ref, const StreamTarget target,
                                         std::string_view first,
                                         std::span<const std::string_view> rest, Amount amount) {
  return write_in_turn(ref, target, [&](FdOperation& operation, std::size_t& written) {
    for (IoResult result;; written += result.value) {
      std::size_t to_skip = result.value;
      for (; to_skip >= first.size() && !rest.empty(); rest = rest.subspan(1)) {
        to_skip -= std::exchange(first, rest.front()).size();
      }
      first.remove_prefix(to_skip);
      if (first.empty() || (written > 0 && amount == Amount::some)) return result;

      if (written > 0) result = operation.cancellation_point();
      if (!result.ok()) return result;
      result = target.is_socket() && rest.empty() ? send_on_socket(operation, Request::send(first))
                                                  : write_pieces(operation, target, first, rest);
      if (!result.ok()) return result;
    }
  });
}

// splice and sendfile send in several steps. If a later one meets a reset, it takes the error from
// the socket, and the syscall returns only the count. Call this under that syscall's use.
void note_swallowed_reset(FdRef ref) {
  FdState& state = FdState::of(ref);
  pollfd polled = {.fd = ref.fd, .events = 0, .revents = 0};
  if (state.peer_has_ended || state.failure() != 0 || !poll_now(polled).ok()) return;
  // With POLLERR as well, the socket still has its error, and the next call will get it.
  if (polled.revents == POLLHUP) state.note_error(ECONNRESET);
}

// A descriptor that is not a socket can end its output only by closing, and so only if it has no
// input.
IoResult shut_down_writing(FdRef ref) {
  const WriteLock::Guard guard = lock_for_writing(Waiter::current(), ref);
  if (!guard.result().ok()) return guard.result();
  const IoResult result = call_on(ref, [&] { return kernel->shutdown(ref.fd, SHUT_WR); });
  if (result.error != ENOTSOCK) return result;
  const IoResult flags = call_on(ref, [&] { return ::fcntl(ref.fd, F_GETFL); });
  if (!flags.ok() || (flags.value & O_ACCMODE) != O_WRONLY) return result;
  ref.close();
  return {};
}

void close_stream(FdRef ref, const StreamTarget target) {
  target.kind == StreamTarget::Kind::tcp ? close_connection(ref, target) : ref.close();
}

absl::Status finish_stream(FdRef ref, const StreamTarget target) {
  const auto what = target.describe("finish writing to ", ref.fd);
  const absl::Cleanup close_in_any_case = [&] { close_stream(ref, target); };
  const WriteLock::Guard guard = lock_for_writing(Waiter::current(), ref);
  if (!guard.result().ok()) return to_status(guard.result(), what);
  if (is_torn(ref)) return torn_error(what);
  if (target.kind == StreamTarget::Kind::tcp) return finish_connection(ref, target);
  return to_status(IoResult::failure(FdState::of(ref).failure()), what);
}

}  // namespace

absl::StatusOr<std::size_t> write_by(DescriptorStream& socket, std::size_t size,
                                     absl::FunctionRef<IoResult()> attempt) {
  const FdRef ref = socket.descriptor().ref();
  const StreamTarget target = socket.target();
  return write_in_turn(ref, target, [&](FdOperation& operation, std::size_t& written) {
    const IoResult result = operation.retry([&] {
      const IoResult attempted = without_sigpipe(size, attempt);
      FdState::of(ref).note_transfer(Direction::write, attempted);
      const bool is_short = attempted.value > 0 && attempted.value < size;
      if (is_short && target.kind == StreamTarget::Kind::tcp) note_swallowed_reset(ref);
      return attempted;
    });
    written = result.value;
    return result;
  });
}

}  // namespace detail

[[gnu::flatten]] absl::StatusOr<std::size_t> DescriptorStream::write(std::string_view data) {
  return detail::write_locked(descriptor_.ref(), target_, data, {}, detail::Amount::some);
}

[[gnu::flatten]] absl::Status DescriptorStream::write_all(std::string_view data) {
  return detail::write_locked(descriptor_.ref(), target_, data, {}, detail::Amount::all).status();
}

absl::Status DescriptorStream::write_vectored(std::span<const std::string_view> pieces) {
  return detail::write_locked(descriptor_.ref(), target_, {}, pieces, detail::Amount::all).status();
}

absl::Status DescriptorStream::shutdown_write() {
  const detail::FdRef ref = descriptor_.ref();
  const detail::StreamTarget target = target_;
  return to_status(detail::shut_down_writing(ref),
                   target.describe("shut down writing to ", ref.fd));
}

void DescriptorStream::close() {
  drop_unread();
  detail::close_stream(descriptor_.ref(), target_);
}

absl::Status DescriptorStream::finish() {
  drop_unread();
  return detail::finish_stream(descriptor_.ref(), target_);
}

std::size_t DescriptorStream::in_transit() const {
  const detail::FdRef ref = descriptor_.ref();
  return call_on(ref, [&] { return detail::unacknowledged_bytes(ref.fd); }).value;
}

DescriptorStream& DescriptorStream::operator=(DescriptorStream&& other) noexcept {
  DescriptorStream former(std::move(other));
  std::swap(descriptor_, former.descriptor_);
  std::swap(target_, former.target_);
  Stream::operator=(std::move(former));
  return *this;
}

DescriptorStream::~DescriptorStream() { detail::close_stream(descriptor_.ref(), target_); }

absl::StatusOr<int> DescriptorStream::release() {
  if (has_unread()) {
    return absl::FailedPreconditionError("release a stream: it has bytes that were put back");
  }
  return descriptor_.release();
}

}  // namespace fiberio
