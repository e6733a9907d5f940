// A std::future waits on a futex, through three functions that libstdc++ exports. These hooks stand
// in for them and pass nothing on, since they keep a static libstdc++'s own out of the link.
// Threads use the futex just as those do, and fibers the parking lot.
//
// The waker's barrier, which the lot asks for, is its syscall.

#include <chrono>

#include "hooks/call.h"
#include "hooks/real.h"
#include "hooks/threads/futex.h"
#include "hooks/threads/parking_lot.h"

namespace fiberio::detail::hooks {
namespace {

// Returns false if the time has come. The caller looks at the word again in either case.
bool wait_for_change(const unsigned* word, unsigned value, clockid_t clock, bool has_time,
                     std::chrono::seconds seconds, std::chrono::nanoseconds fraction) {
  const timespec time = {.tv_sec = seconds.count(), .tv_nsec = fraction.count()};
  if (has_time && !is_valid(time)) return false;  // It is before the epoch.
  const HookedFiber fiber(IsCancellationPoint::no, "hook_std::future::wait");
  if (!fiber) return futex_wait(word, value, clock, has_time ? &time : nullptr);
  const TimePoint end = has_time ? end_at(clock, time) : TimePoint::max();
  if (has_time && end <= now()) return false;
  const auto is_unchanged = [&] { return __atomic_load_n(word, __ATOMIC_RELAXED) == value; };
  return future_waiters.park(*fiber, word, end, is_unchanged) != Outcome::elapsed;
}

}  // namespace

// The members of std::__atomic_futex_unsigned_base, as they are mangled where int64_t is long.
// NOLINTBEGIN(readability-identifier-naming)
FIBERIO_EXPORT(
    bool,
    _ZNSt28__atomic_futex_unsigned_base19_M_futex_wait_untilEPjjbNSt6chrono8durationIlSt5ratioILl1ELl1EEEENS2_IlS3_ILl1ELl1000000000EEEE,
    void* /*self*/, unsigned* word, unsigned value, bool has_time, std::chrono::seconds seconds,
    std::chrono::nanoseconds fraction) {
  return wait_for_change(word, value, CLOCK_REALTIME, has_time, seconds, fraction);
}

FIBERIO_EXPORT(
    bool,
    _ZNSt28__atomic_futex_unsigned_base26_M_futex_wait_until_steadyEPjjbNSt6chrono8durationIlSt5ratioILl1ELl1EEEENS2_IlS3_ILl1ELl1000000000EEEE,
    void* /*self*/, unsigned* word, unsigned value, bool has_time, std::chrono::seconds seconds,
    std::chrono::nanoseconds fraction) {
  return wait_for_change(word, value, CLOCK_MONOTONIC, has_time, seconds, fraction);
}

FIBERIO_EXPORT(void, _ZNSt28__atomic_futex_unsigned_base19_M_futex_notify_allEPj, unsigned* word) {
  futex_wake_all(word);
  if (future_waiters.may_have_waiters(word)) future_waiters.unpark_all(word);
}
// NOLINTEND(readability-identifier-naming)

}  // namespace fiberio::detail::hooks
