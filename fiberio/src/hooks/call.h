#pragma once

#include <cerrno>
#include <chrono>
#include <ctime>

#include <fiberio/reactor/detail/timespec.h>
#include <fiberio/runtime/clock.h>
#include <fiberio/runtime/errors.h>

#include "base/status.h"
#include "hooks/caller.h"
#include "hooks/tie.h"

namespace fiberio::detail::hooks {

// These give the errno that reports one of fiberio's own failures to the program.
inline int error_of(const absl::Status& failure) {
  if (!is_interruption(failure)) return errno_of(failure);
  return absl::IsCancelled(failure) ? ECANCELED : ETIMEDOUT;
}

inline int error_of(IoResult result) {
  if (!is_interruption(result.outcome)) return result.error;
  return result.outcome == Outcome::cancelled ? ECANCELED : ETIMEDOUT;
}

inline bool is_valid(const timespec& time) {
  return time.tv_sec >= 0 && time.tv_nsec >= 0 && time.tv_nsec < std::nano::den;
}

// The timeout of a call that has none.
inline constexpr std::chrono::nanoseconds kForever = std::chrono::nanoseconds::max();

// These give the deadline for a timeout, and for a time on another clock. Both saturate.
inline TimePoint end_of(std::chrono::nanoseconds timeout) {
  return timeout != kForever ? Duration(timeout).after(now()) : TimePoint::max();
}
TimePoint end_at(clockid_t clock, timespec time);

// One hooked call of a fiber. Whatever it does that can switch must be under a Tie.
class Call {
 public:
  explicit Call(FiberState& fiber) : fiber_(fiber) {}

  // Returns the result as libc would. Other fibers, and the attempts that failed, have used the
  // thread's errno, so success puts back the caller's.
  ssize_t finish(IoResult result) {
    if (may_yield_ && ++this_thread.calls_without_a_wait == kMostCallsWithoutAWait) yield();
    errno = result.ok() ? callers_errno_ : error_of(result);
    return result.ok() ? static_cast<ssize_t>(result.value) : -1;
  }

  // A call that could never have waited must not yield, since its caller expects no others to run.
  void forbid_yield() { may_yield_ = false; }
  // Parks the fiber until `end`, or only yields if that has passed. Only an interruption fails it.
  IoResult sleep_until(TimePoint end);

  [[nodiscard]] FiberState& fiber() const { return fiber_; }

 private:
  // Calls that never have to wait must not hold the worker. The yield comes after the call, when no
  // other fiber can have closed its descriptor.
  static constexpr int kMostCallsWithoutAWait = 64;
  void yield();

  FiberState& fiber_;
  const int callers_errno_ = errno;
  bool may_yield_ = true;
};

}  // namespace fiberio::detail::hooks
