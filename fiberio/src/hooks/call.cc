#include "hooks/call.h"

#include <fiberio/runtime/this_fiber.h>

namespace fiberio::detail::hooks {

TimePoint end_at(clockid_t clock, timespec time) {
  timespec present = {};
  clock_gettime(clock, &present);
  return Duration(to_duration(time) - to_duration(present)).after(now());
}

IoResult Call::sleep_until(TimePoint end) {
  if (end <= now()) {
    yield();
    return {};
  }
  const Tie tie;
  this_thread.calls_without_a_wait = 0;
  return IoResult::of(interruption_in(this_fiber::sleep_until(end)));
}

void Call::yield() {
  const Tie tie;
  this_thread.calls_without_a_wait = 0;
  fiber_.yield_after_long_turn();
}

}  // namespace fiberio::detail::hooks
