// Only the kernel knows when a thread has ended, and it tells a futex. So a WaitingThread makes the
// join. A join has no way to report an interruption, and so ignores it.

#include "hooks/call.h"
#include "hooks/real.h"
#include "hooks/threads/on_thread.h"

namespace fiberio::detail::hooks {
namespace {

// Returns join(), which joins `thread` by `end`.
int join_in_fiber(FiberState& fiber, pthread_t thread, TimePoint end, absl::FunctionRef<int()> join,
                  const char* hook = __builtin_FUNCTION()) {
  // Neither of these waits, and only the caller's own thread can find the first a deadlock.
  if (pthread_equal(thread, pthread_self()) != 0 || end <= now()) return join();
  int result = 0;
  call_on_thread(fiber, hook, [&] { result = join(); });
  return result;
}

// glibc takes a fraction that is out of range for no time limit at all.
TimePoint end_of_join(clockid_t clock, const timespec* time) {
  return time != nullptr && is_valid(*time) ? end_at(clock, *time) : TimePoint::max();
}

// Programs join a handle that was never started, which only the waiting forms survive.
bool has_joined_at_once(pthread_t thread, void** value) {
  return thread != 0 && pthread_tryjoin_np(thread, value) == 0;
}

}  // namespace

FIBERIO_WORKER_HOOK(int, pthread_join, (thread, value), pthread_t thread, void** value) {
  const HookedFiber fiber;
  if (!fiber) return real::pthread_join(thread, value);
  if (has_joined_at_once(thread, value)) return 0;
  return join_in_fiber(*fiber, thread, TimePoint::max(),
                       [&] { return real::pthread_join(thread, value); });
}

FIBERIO_WORKER_HOOK(int, pthread_timedjoin_np, (thread, value, time), pthread_t thread,
                    void** value, const timespec* time) {
  const HookedFiber fiber;
  if (!fiber) return real::pthread_timedjoin_np(thread, value, time);
  if (has_joined_at_once(thread, value)) return 0;
  return join_in_fiber(*fiber, thread, end_of_join(CLOCK_REALTIME, time),
                       [&] { return real::pthread_timedjoin_np(thread, value, time); });
}

FIBERIO_WORKER_HOOK(int, pthread_clockjoin_np, (thread, value, clock, time), pthread_t thread,
                    void** value, clockid_t clock, const timespec* time) {
  const HookedFiber fiber;
  if (!fiber || (clock != CLOCK_MONOTONIC && clock != CLOCK_REALTIME)) {
    return real::pthread_clockjoin_np(thread, value, clock, time);
  }
  if (has_joined_at_once(thread, value)) return 0;
  return join_in_fiber(*fiber, thread, end_of_join(clock, time),
                       [&] { return real::pthread_clockjoin_np(thread, value, clock, time); });
}

// A C11 thread is a pthread whose value holds an int.
FIBERIO_WORKER_HOOK(int, thrd_join, (thread, value), thrd_t thread, int* value) {
  const HookedFiber fiber;
  if (!fiber) return real::thrd_join(thread, value);
  if (void* wide = nullptr; has_joined_at_once(thread, &wide)) {
    if (value != nullptr) *value = static_cast<int>(reinterpret_cast<std::intptr_t>(wide));
    return thrd_success;
  }
  return join_in_fiber(*fiber, thread, TimePoint::max(),
                       [&] { return real::thrd_join(thread, value); });
}

}  // namespace fiberio::detail::hooks
