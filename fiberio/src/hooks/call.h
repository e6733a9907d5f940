#pragma once

#include <cerrno>
#include <ctime>

#include <fiberio/reactor/detail/timespec.h>
#include <fiberio/runtime/clock.h>
#include <fiberio/runtime/errors.h>

#include "hooks/caller.h"
#include "io/io_result.h"

namespace fiberio::detail::hooks {

// The error of a wait whose own time has run out. Each call has its own way to report that.
inline constexpr int kElapsed = -1;

inline IoResult result_of(ssize_t value) {
  return value < 0 ? IoResult::failure(errno) : IoResult{.value = static_cast<std::size_t>(value)};
}

// The errno for one of fiberio's own failures.
inline int error_of(const absl::Status& failure) {
  if (!is_interruption(failure)) return errno_of(failure);
  return absl::IsCancelled(failure) ? ECANCELED : ETIMEDOUT;
}

inline int error_of(Outcome outcome) {
  if (outcome == Outcome::ok) return 0;
  if (outcome == Outcome::elapsed) return kElapsed;
  return outcome == Outcome::cancelled ? ECANCELED : ETIMEDOUT;
}

inline bool is_valid(const timespec& time) {
  return time.tv_sec >= 0 && time.tv_nsec >= 0 && time.tv_nsec < std::nano::den;
}

// These saturate. A null timeout never ends.
TimePoint end_of(const timespec* timeout);
TimePoint end_at(clockid_t clock, timespec time);

// One hooked call of a fiber. Whatever it does that can switch must be under a Pin.
class Call {
 public:
  explicit Call(FiberState& fiber) : fiber_(fiber) {}

  // Returns the result as libc would. Other fibers, and the attempts that failed, have used the
  // thread's errno, so success puts back the caller's.
  ssize_t finish(IoResult result) {
    if (may_yield_ && ++this_thread.calls_without_a_wait == kLongestTurn) yield();
    errno = result.error != 0 ? result.error : callers_errno_;
    return result.error != 0 ? -1 : static_cast<ssize_t>(result.value);
  }

  // For a call that could never have waited, so that its caller cannot expect others to run.
  void forbid_yield() { may_yield_ = false; }
  // Returns 0, or the errno of an interruption.
  int sleep_until(TimePoint end);

  [[nodiscard]] FiberState& fiber() const { return fiber_; }

 private:
  // Calls that never have to wait must not hold the worker. The yield comes after the call, when no
  // other fiber can have closed its descriptor.
  static constexpr int kLongestTurn = 64;
  void yield();

  FiberState& fiber_;
  const int callers_errno_ = errno;
  bool may_yield_ = true;
};

}  // namespace fiberio::detail::hooks
