#include "hooks/call.h"

#include <algorithm>
#include <chrono>

#include <fiberio/reactor/detail/timespec.h>
#include <fiberio/runtime/pin.h>
#include <fiberio/runtime/this_fiber.h>

namespace fiberio::detail::hooks {

TimePoint end_of(const timespec* timeout) {
  if (timeout == nullptr) return TimePoint::max();
  const TimePoint whole_seconds = Duration(std::chrono::seconds(timeout->tv_sec)).after(now());
  return Duration(std::chrono::nanoseconds(timeout->tv_nsec)).after(whole_seconds);
}

TimePoint end_at(clockid_t clock, timespec time) {
  timespec present = {};
  clock_gettime(clock, &present);
  time = {.tv_sec = time.tv_sec - present.tv_sec, .tv_nsec = time.tv_nsec - present.tv_nsec};
  return end_of(&time);
}

timespec time_left(TimePoint end) {
  return to_timespec(std::max(end - now(), TimePoint::duration::zero()));
}

IoResult Call::sleep_until(TimePoint end) {
  if (end <= now()) {
    yield();
    return {};
  }
  const Pin pin;
  this_thread.calls_without_a_wait = 0;
  return IoResult::of(interruption_in(this_fiber::sleep_until(end)));
}

void Call::yield() {
  const Pin pin;
  this_thread.calls_without_a_wait = 0;
  fiber_.host().yield_after_long_turn();
}

}  // namespace fiberio::detail::hooks
