#include <sys/timerfd.h>

#include "base/simulation.h"
#include "hooks/fd/lifetime.h"
#include "hooks/poll/multiplex.h"
#include "hooks/real.h"

namespace fiberio::detail::hooks {
namespace {

// The realtime clock can be set and the boot clock runs through a suspension. Only the kernel's
// timers follow that.
bool drifts_from_monotonic(clockid_t clock, int flags) {
  return clock == CLOCK_BOOTTIME || (clock == CLOCK_REALTIME && (flags & TIMER_ABSTIME) != 0);
}

IoResult sleep_on_timer(Call& call, int timer, int flags, const timespec& time) {
  const itimerspec setting = {.it_interval = {}, .it_value = time};
  timerfd_settime(timer, (flags & TIMER_ABSTIME) != 0 ? TFD_TIMER_ABSTIME : 0, &setting, nullptr);
  pollfd expiry = {.fd = timer, .events = POLLIN, .revents = 0};
  return without_exceptions([&] { return PollQuery(nullptr).run(call, {&expiry, 1}, kForever); });
}

IoResult sleep_on(Call& call, clockid_t clock, int flags, timespec time, timespec* left) {
  const bool is_absolute = (flags & TIMER_ABSTIME) != 0;
  const TimePoint end = is_absolute ? end_at(clock, time) : end_of(to_duration(time));
  const bool needs_timer =
      drifts_from_monotonic(clock, flags) && simulation == nullptr && end > now();
  const TemporaryFd timer(needs_timer ? timerfd_create(clock, TFD_CLOEXEC) : -1);
  const IoResult result =
      timer.get() >= 0 ? sleep_on_timer(call, timer.get(), flags, time) : call.sleep_until(end);
  if (!result.ok() && left != nullptr && !is_absolute) *left = to_timespec(end - now());
  return result;
}

int sleep_for(FiberState& fiber, timespec time, timespec* left) {
  Call call(fiber);
  return static_cast<int>(call.finish(sleep_on(call, CLOCK_MONOTONIC, 0, time, left)));
}

}  // namespace

FIBERIO_WORKER_HOOK(unsigned, sleep, (seconds), unsigned seconds) {
  const HookedFiber fiber;
  if (!fiber) return real::sleep(seconds);
  timespec left = {};
  sleep_for(*fiber, to_timespec(std::chrono::seconds(seconds)), &left);
  // Rounded up, since zero means success.
  return static_cast<unsigned>(std::chrono::ceil<std::chrono::seconds>(to_duration(left)).count());
}

FIBERIO_WORKER_HOOK(int, usleep, (microseconds), useconds_t microseconds) {
  const HookedFiber fiber;
  if (!fiber) return real::usleep(microseconds);
  return sleep_for(*fiber, to_timespec(std::chrono::microseconds(microseconds)), nullptr);
}

FIBERIO_WORKER_HOOK(int, nanosleep, (time, left), const timespec* time, timespec* left) {
  const HookedFiber fiber;
  if (!fiber || time == nullptr || !is_valid(*time)) return real::nanosleep(time, left);
  return sleep_for(*fiber, *time, left);
}

FIBERIO_WORKER_HOOK(int, clock_nanosleep, (clock, flags, time, left), clockid_t clock, int flags,
                    const timespec* time, timespec* left) {
  const HookedFiber fiber;
  const bool tells_time = clock == CLOCK_MONOTONIC || clock == CLOCK_REALTIME ||
                          clock == CLOCK_BOOTTIME || clock == CLOCK_TAI;
  if (!fiber || !tells_time || time == nullptr || !is_valid(*time)) {
    return real::clock_nanosleep(clock, flags, time, left);
  }
  Call call(*fiber);
  const int error = error_of(sleep_on(call, clock, flags, *time, left));
  call.finish({});
  return error;
}

}  // namespace fiberio::detail::hooks
