#include "hooks/fd/fd_call.h"

#include <algorithm>

#include <fiberio/runtime/timeout.h>

#include "hooks/real.h"
#include "io/fd_operation.h"
#include "io/socket_option.h"

namespace fiberio::detail::hooks {
namespace {

// To ask about timeouts and low-water marks would add two syscalls to every request. So until this
// process has set one, or found one on a socket that came from elsewhere, each descriptor is asked
// about only once. The flags are relaxed: the program orders its own setsockopt before the call.
constinit std::atomic<bool> timeouts_are_in_use = false;
constinit std::atomic<bool> low_water_marks_are_in_use = false;

bool is_set(timeval timeout) { return timeout.tv_sec != 0 || timeout.tv_usec != 0; }

bool may_have_option(FdRef ref, const std::atomic<bool>& is_in_use) {
  if (is_in_use.load(std::memory_order_relaxed)) return true;
  if (ref.context == nullptr) return false;
  // Whoever sees this generation as checked also sees the flags that the check has set.
  std::atomic<std::uint32_t>& asked = FdState::of(ref).options_checked;
  if (asked.load(std::memory_order_acquire) != ref.generation) {
    if (is_set(socket_option<timeval>(ref.fd, SO_RCVTIMEO)) ||
        is_set(socket_option<timeval>(ref.fd, SO_SNDTIMEO))) {
      timeouts_are_in_use.store(true, std::memory_order_relaxed);
    }
    if (socket_option(ref.fd, SO_RCVLOWAT) > 1) {
      low_water_marks_are_in_use.store(true, std::memory_order_relaxed);
    }
    asked.store(ref.generation, std::memory_order_release);
  }
  return is_in_use.load(std::memory_order_relaxed);
}

}  // namespace

Remainder::Remainder(std::span<const iovec> parts, std::size_t limit) {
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

IoResult FdCall::when_ready(absl::FunctionRef<IoResult()> action) {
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
      result = attempt([&] { return probe(fd(), direction_); });
      if (result.ok()) result = action();
    }
    if (result.error == EINTR) continue;
    if (!result.would_block()) return result;
    if (const IoResult woken = wait(); !woken.ok()) return woken;
  }
}

IoResult FdCall::wait() {
  has_begun_ = true;
  if (time_is_up_) return kWouldBlock;
  const IoResult woken = wait_.park(end());
  // There is a last attempt, since a busy worker may hear of the time before the event.
  time_is_up_ = woken.outcome == Outcome::elapsed;
  return time_is_up_ ? IoResult() : woken;
}

void FdCall::wait_if_likely_empty() {
  if (ref_.context == nullptr || !FdState::of(ref_).likely_empty.get()) return;
  // The number may be another file's by now. Below a low-water mark, a read that poll would hold
  // back may still succeed.
  if (!is_blocking() || (status_flags() & O_ACCMODE) != O_RDWR || low_water_mark() > 1) return;
  has_begun_ = true;
  wait_.park_before_trying(end());
}

IoResult FdCall::wait_a_while() {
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

int FdCall::take_owed_error() const {
  const FdUse use(ref_);
  const int error = use ? FdState::of(ref_).owed_error.exchange(0, std::memory_order_relaxed) : 0;
  // Without a hang-up, the number must have gone to another socket where no hook saw it.
  return has_hung_up() ? error : 0;
}

TimePoint FdCall::end() {
  if (end_) return *end_;
  const int name = direction_ == Direction::read ? SO_RCVTIMEO : SO_SNDTIMEO;
  const timeval timeout = may_have_option(ref_, timeouts_are_in_use)
                              ? detail::socket_option<timeval>(fd(), name)
                              : timeval();
  return end_.emplace(end_of(is_set(timeout) ? to_duration(timeout) : kForever));
}

int FdCall::status_flags() {
  if (!status_flags_) status_flags_ = std::max(fcntl(fd(), F_GETFL), 0);
  return *status_flags_;
}

int FdCall::socket_option(int name) const { return detail::socket_option<int>(fd(), name); }

int FdCall::poll_now(short events) const {
  pollfd entry = {.fd = fd(), .events = events, .revents = 0};
  return real::poll(&entry, 1, 0) > 0 ? entry.revents : 0;
}

std::size_t FdCall::low_water_mark() const {
  return may_have_option(ref_, low_water_marks_are_in_use) ? socket_option(SO_RCVLOWAT) : 1;
}

FIBERIO_HOOK(int, setsockopt, int fd, int level, int name, const void* value, socklen_t size) {
  if (level == SOL_SOCKET && name == SO_RCVLOWAT) {
    low_water_marks_are_in_use.store(true, std::memory_order_relaxed);
  }
  if (level == SOL_SOCKET && (name == SO_RCVTIMEO || name == SO_SNDTIMEO)) {
    timeouts_are_in_use.store(true, std::memory_order_relaxed);
  }
  return real::setsockopt(fd, level, name, value, size);
}

}  // namespace fiberio::detail::hooks
