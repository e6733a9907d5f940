#include "hooks/fd/fd_call.h"

#include <algorithm>

#include <fiberio/runtime/timeout.h>

#include "hooks/real.h"
#include "io/fd_operation.h"
#include "io/socket_option.h"

namespace fiberio::detail::hooks {

[[gnu::noinline]] Remainder::Remainder(std::span<const iovec> parts, std::size_t limit) {
  for (iovec part : parts) {
    part.iov_len = std::min(part.iov_len, limit);
    limit -= part.iov_len;
    if (part.iov_len != 0) parts_.push_back(part);
  }
}

void Remainder::advance(std::size_t bytes) {
  done_ += bytes;
  for (; !empty() && bytes >= parts_[first_].iov_len; ++first_) bytes -= parts_[first_].iov_len;
  if (empty()) return;
  iovec& part = parts_[first_];
  // With MSG_TRUNC, TCP needs no buffer.
  if (part.iov_base != nullptr) part.iov_base = static_cast<char*>(part.iov_base) + bytes;
  part.iov_len -= bytes;
}

std::size_t size_of(std::span<const iovec> parts) {
  std::size_t size = 0;
  for (const iovec& part : parts) size += std::min(part.iov_len, kMostBytes - size);
  return size;
}

FdCall::FdCall(FiberState& fiber, int fd, Direction direction)
    : Call(fiber), ref_(FdState::borrow(fd)), direction_(direction), wait_(fiber) {
  if (ref_.context != nullptr) wait_.add(ref_, direction);
}

bool FdCall::is_blocking_on_trust() const {
  // Pipes and terminals are the files whose flags other processes change.
  return is_socket_ && last_mode_of(ref_) == LastMode::blocking && wait_.will_trust(ref_);
}

// A yield that is not taken stays due, so a descriptor that is known to be non-blocking is not
// asked about again.
[[gnu::noinline]] void FdCall::yield_if_blocking() {
  if (last_mode_of(ref_) != LastMode::nonblocking && is_blocking() && end() != TimePoint::min()) {
    yield();
  }
}

IoResult FdCall::retry_alone(absl::FunctionRef<IoResult()> action) {
  const Tie tie;
  has_begun_ = true;
  if (ref_.context == nullptr) return kNotOpen;
  for (;;) {
    IoResult result;
    {
      // A blocking descriptor is no stream's, so its write lock is free for this. It is held for
      // moments, which an interrupted fiber must sit out if it is to log to a terminal.
      const Shield shield;
      const WriteLock::Guard guard(&FdState::of(ref_).write_lock, fiber(), ref_);
      if (!guard.result().ok()) return guard.result();
      result = attempt(action);
    }
    if (result.error == EINTR) continue;
    if (!result.would_block()) return result;
    if (const IoResult woken = wait(); !woken.ok()) return woken;
  }
}

IoResult FdCall::when_ready(absl::FunctionRef<ssize_t()> syscall) {
  return retry_alone([&] {
    const IoResult ready = probe(fd(), direction_);
    return ready.ok() ? IoResult::from_syscall(syscall()) : ready;
  });
}

[[gnu::noinline, gnu::flatten]] IoResult FdCall::wait() {
  has_begun_ = true;
  const TimePoint present = now();
  if (!first_wait_) first_wait_ = present;
  // A wait on trust is over before a long timeout, and so need not ask what that is.
  const bool knows_end = end_ || !wait_.will_trust(ref_) || !had_long_timeout(ref_, direction_);
  if (time_is_up_ || (knows_end && end() == TimePoint::min())) return kWouldBlock;
  const IoResult woken = wait_.park(knows_end ? end() : present + kLongestTrust, present);
  if (woken.outcome == Outcome::elapsed) {
    // There is a last attempt, since a busy worker may hear of the time before the event.
    time_is_up_ = knows_end;
    return {};
  }
  return woken.error != 0 ? IoResult::failure(ENOMEM) : woken;  // There was no room to register.
}

void FdCall::wait_if_drained() {
  if (ref_.context == nullptr) return;
  if (!FdState::of(ref_).is_drained(wait_.all().front().note_edges())) return;
  if (last_mode_of(ref_) == LastMode::nonblocking) return;
  // The number may be another file's by now. Below a low-water mark, a read that poll would hold
  // back may still succeed.
  const bool is_still_so =
      is_blocking_on_trust() || (is_blocking() && (status_flags() & O_ACCMODE) == O_RDWR);
  // If the wait fails, so does the one after the next attempt.
  if (is_still_so && low_water_mark() <= 1) wait();
}

// To know a socket for TCP takes a syscall, which is worth it only if it is waited for often.
void FdCall::note_short_read() {
  if (FdState::of(ref_).guesses.last_wait_was_short && ref_.is_open() && is_tcp(ref_)) {
    FdState::of(ref_).mark_drained(wait_.all().front().noted_edges());
  }
}

[[gnu::noinline]] IoResult FdCall::wait_a_while() {
  constexpr std::chrono::microseconds kLongestPause{20'000};
  has_begun_ = true;
  if (now() >= end()) return kWouldBlock;
  pause_ = std::min(2 * pause_, kLongestPause);
  return sleep_until(std::min(end(), now() + pause_));
}

IoResult FdCall::keep_error(IoResult result) const {
  if (ends_connection(result.error)) {
    FdState::of(ref_).owed_error.store(static_cast<std::uint8_t>(result.error),
                                       std::memory_order_relaxed);
  }
  return result;
}

[[gnu::noinline]] int FdCall::take_owed_error() const {
  const FdUse use(ref_);
  const int error = use ? FdState::of(ref_).owed_error.exchange(0, std::memory_order_relaxed) : 0;
  // Without a hang-up, the number must have gone to another socket where no hook saw it.
  return has_hung_up() ? error : 0;
}

TimePoint FdCall::end() {
  if (end_) return *end_;
  const std::chrono::nanoseconds timeout = timeout_of_socket(ref_, direction_);
  if (timeout.count() == 0) return end_.emplace(TimePoint::min());
  return end_.emplace(Duration(timeout).after(first_wait_ ? *first_wait_ : now()));
}

int FdCall::status_flags() {
  if (!status_flags_) status_flags_ = read_status_flags(ref_);
  return *status_flags_;
}

[[gnu::noinline]] int FdCall::socket_option(int name) const {
  return detail::socket_option<int>(fd(), name);
}

[[gnu::noinline]] int FdCall::poll_now(short events) const {
  pollfd entry = {.fd = fd(), .events = events, .revents = 0};
  return real::poll(&entry, 1, 0) > 0 ? entry.revents : 0;
}

}  // namespace fiberio::detail::hooks
