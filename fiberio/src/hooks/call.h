#pragma once

#include <cerrno>
#include <chrono>
#include <ctime>
#include <new>
#include <system_error>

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

// A hook's caller may be C, so a lack of memory or of threads is reported as the kernel would.
template <class Work>
[[gnu::always_inline]] inline IoResult without_exceptions(Work work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return IoResult::failure(ENOMEM);
  } catch (const std::system_error&) {
    return IoResult::failure(ENOMEM);
  }
}

// One hooked call of a fiber. Whatever it does that can switch must be under a Tie.
class Call {
 public:
  explicit Call(FiberState& fiber) : fiber_(fiber) {}

  // Makes a whole call, whose work is body(call).
  template <class Body>
  [[gnu::always_inline]] static ssize_t make(FiberState& fiber, Body body) {
    Call call(fiber);
    return call.finish(without_exceptions([&] { return body(call); }));
  }

  // Returns the result as libc would. Other fibers, and the attempts that failed, have used the
  // thread's errno, so success puts back the caller's.
  ssize_t finish(IoResult result) const {
    errno = result.ok() ? callers_errno_ : error_of(result);
    return result.ok() ? static_cast<ssize_t>(result.value) : -1;
  }

  // A run of calls that could have waited, and did not have to, must not hold the worker. A call
  // that cannot block must not do this, since its caller may hold a lock that the hooks cannot see.
  // It comes after the call's work, when no other fiber can have closed its descriptor.
  void yield_if_due() {
    if (is_yield_due()) yield();
  }
  // Parks the fiber until `end`, or only yields if that has passed. Only an interruption fails it.
  IoResult sleep_until(TimePoint end);

  [[nodiscard]] FiberState& fiber() const { return fiber_; }

 protected:
  // Counts a call that has not had to wait.
  static bool is_yield_due() {
    int& calls = this_thread.calls_without_a_wait;
    return calls == kMostCallsWithoutAWait || ++calls == kMostCallsWithoutAWait;
  }
  void yield();

 private:
  static constexpr int kMostCallsWithoutAWait = 64;

  FiberState& fiber_;
  const int callers_errno_ = errno;
};

}  // namespace fiberio::detail::hooks
