// DescriptorStream's reads. Each copies what it needs before it can wait, since the stream may be
// gone by the time that the wait ends.
//
// The usual path is inlined whole, since the processor mispredicts each return after a syscall.

#include <fiberio/io/descriptor_stream.h>
#include <fiberio/runtime/this_fiber.h>

#include "io/blocking_file.h"
#include "io/fd_operation.h"
#include "io/fd_state.h"
#include "io/stream_errors.h"

namespace fiberio {
namespace detail {
namespace {

// Makes one attempt, under a use.
IoResult read_once(FdRef ref, const StreamTarget& target, std::span<char> buffer) {
  if (target.is_socket()) return FdState::of(ref).attempt(Request::recv(buffer));
  if (target.kind == StreamTarget::Kind::blocking_file) {
    const iovec whole = {.iov_base = buffer.data(), .iov_len = buffer.size()};
    return read_without_blocking(ref.fd, {&whole, 1});
  }
  return IoResult::from_syscall(libc.read(ref.fd, buffer.data(), buffer.size()));
}

// The kernel holds the buffer of a ring's read for as long as that waits. So a read that is to hold
// none waits for readiness on either back end.
enum class HoldsBuffer : bool { no, yes };

IoResult read_or_wait(FdOperation& operation, const StreamTarget& target, LazyBuffer& buffer,
                      HoldsBuffer holds_buffer) {
  const FdRef ref = operation.ref();
  if (ref.context == nullptr) return kNotOpen;
  FdState& state = FdState::of(ref);
  const bool is_tcp = target.kind == StreamTarget::Kind::tcp;
  if (target.is_socket() && holds_buffer == HoldsBuffer::yes && operation.ring() != nullptr) {
    const IoResult result = operation.submit(Request::recv(buffer.get(), state.likely_empty));
    if (result.ok()) state.likely_empty = result.value < buffer.size();
    if (!result.would_block()) return result;
  } else if (is_tcp && state.is_drained(operation.wait().note_edges())) {
    buffer.release();
    if (const IoResult woken = operation.park(); !woken.ok()) return woken;
  }
  return operation.retry([&] {
    const IoResult result = read_once(ref, target, buffer.get());
    const bool is_short = result.value > 0 && result.value < buffer.size();
    if (is_tcp && is_short) state.mark_drained(operation.wait().noted_edges());
    if (result.would_block()) buffer.release();
    return result;
  });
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
  FdState& state = FdState::of(ref);
  for (Backoff backoff;; backoff.pause()) {
    const bool is_settled = !state.is_in_use(ref.generation) || !has_hung_up(ref);
    const int failure = state.failure();
    SpinGuard guard(state.lock());
    if (!ref.is_open()) return kNotOpen;
    if (failure != 0) return IoResult::failure(failure);
    if (is_settled) {
      state.peer_has_ended = true;
      return {};
    }
    if (!state.has_ring_operations()) continue;
    guard.unlock();
    if (may_wait == MayWait::no) return IoResult::failure(ECONNRESET);  // It is the safer guess.
    const Outcome outcome = interruption_in(this_fiber::sleep_for(kPause));
    if (outcome != Outcome::ok) return IoResult::of(outcome);
  }
}

absl::StatusOr<std::size_t> conclude_read(FdRef ref, const StreamTarget& target, IoResult result,
                                          MayWait may_wait) {
  if (result.ok() && result.value == 0 && target.is_socket())
    result = end_or_failure(ref, may_wait);
  if (!result.ok()) return to_status(result, target.describe("read from ", ref.fd));
  return result.value;
}

absl::StatusOr<std::size_t> read_stream(FdRef ref, const StreamTarget target, LazyBuffer& buffer,
                                        HoldsBuffer holds_buffer) {
  if (buffer.size() == 0) return empty_buffer_error(target.describe("read from ", ref.fd));
  FdOperation operation(Waiter::current(), ref, Interest::read);
  IoResult result = operation.cancellation_point();
  if (result.ok()) result = read_or_wait(operation, target, buffer, holds_buffer);
  return conclude_read(ref, target, result, MayWait::yes);
}

}  // namespace
}  // namespace detail

[[gnu::flatten]] absl::StatusOr<std::size_t> DescriptorStream::read_some(std::span<char> buffer) {
  detail::LazyBuffer fixed(buffer);
  return detail::read_stream(descriptor_.ref(), target_, fixed, detail::HoldsBuffer::yes);
}

[[gnu::flatten]] absl::StatusOr<std::size_t> DescriptorStream::read_lazily(
    detail::LazyBuffer& buffer) {
  return detail::read_stream(descriptor_.ref(), target_, buffer, detail::HoldsBuffer::no);
}

absl::StatusOr<std::size_t> DescriptorStream::try_read(std::span<char> buffer) {
  detail::simulation_point();
  const detail::FdRef ref = descriptor_.ref();
  const detail::StreamTarget target = target_;
  if (buffer.empty()) return detail::empty_buffer_error(target.describe("read from ", ref.fd));
  if (has_unread()) {
    absl::StatusOr<std::size_t> size = try_read_again(buffer);
    if (size.value_or(1) > 0) return size;
  }
  const detail::IoResult result =
      call_on(ref, [&] { return detail::read_once(ref, target, buffer); });
  return detail::conclude_read(ref, target, result, detail::MayWait::no);
}

}  // namespace fiberio
