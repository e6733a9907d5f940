// A fiber that waits on a pthread condition variable gives up its mutex, and the one that will
// signal it may be parked on the same worker, as with a pool of connections. So it must park too.
//
// It is counted in the parking lot before it unlocks the mutex. Whoever changes the condition under
// that mutex therefore sees it there, with no other barrier. A signal goes both to the lot and to
// libc's own waiters; POSIX allows the extra wakeup.

#include "hooks/call.h"
#include "hooks/real.h"
#include "hooks/threads/parking_lot.h"

namespace fiberio::detail::hooks {
namespace {

// glibc offers no other way to read back a variable's attributes.
unsigned attributes_of(const pthread_cond_t* condition) {
  return __atomic_load_n(&condition->__data.__wrefs, __ATOMIC_RELAXED);
}
bool is_process_shared(const pthread_cond_t* condition) {
  return (attributes_of(condition) & 1) != 0;
}
clockid_t clock_of(const pthread_cond_t* condition) {
  return (attributes_of(condition) & 2) != 0 ? CLOCK_MONOTONIC : CLOCK_REALTIME;
}

int lock_mutex(pthread_mutex_t* mutex) { return pthread_mutex_lock(mutex); }
int lock_mutex(mtx_t* mutex) { return mtx_lock(mutex); }
int unlock_mutex(pthread_mutex_t* mutex) { return pthread_mutex_unlock(mutex); }
int unlock_mutex(mtx_t* mutex) { return mtx_unlock(mutex); }

// A wait on a condition variable has no way to report an interruption, and so ignores it.
template <class Lock>
int wait_for_signal(FiberState& fiber, const void* condition, Lock* mutex, TimePoint end) {
  int error = 0;
  const Outcome outcome = condition_waiters.park(fiber, condition, end, [&] {
    error = unlock_mutex(mutex);
    return error == 0;
  });
  if (error != 0) return error;
  if (const int relocked = lock_mutex(mutex)) return relocked;
  return outcome == Outcome::elapsed ? ETIMEDOUT : 0;
}

// libc goes first, since a fiber that has been woken may destroy the variable.
template <class Condition>
int notify(Real<int(Condition*)>& in_libc, Condition* condition, bool all) {
  if (!condition_waiters.may_have_waiters(condition)) return in_libc(condition);
  const int error = in_libc(condition);
  all ? condition_waiters.unpark_all(condition) : condition_waiters.unpark_one(condition);
  return error;
}

}  // namespace

FIBERIO_HOOK(int, pthread_cond_wait, pthread_cond_t* condition, pthread_mutex_t* mutex) {
  const HookedFiber fiber(1);
  if (!fiber || is_process_shared(condition)) return real::pthread_cond_wait(condition, mutex);
  return wait_for_signal(*fiber, condition, mutex, TimePoint::max());
}

FIBERIO_HOOK(int, pthread_cond_timedwait, pthread_cond_t* condition, pthread_mutex_t* mutex,
             const timespec* time) {
  const HookedFiber fiber(1);
  if (!fiber || is_process_shared(condition) || !is_valid(*time)) {
    return real::pthread_cond_timedwait(condition, mutex, time);
  }
  return wait_for_signal(*fiber, condition, mutex, end_at(clock_of(condition), *time));
}

FIBERIO_HOOK(int, pthread_cond_clockwait, pthread_cond_t* condition, pthread_mutex_t* mutex,
             clockid_t clock, const timespec* time) {
  const HookedFiber fiber(1);
  if (!fiber || is_process_shared(condition) || !is_valid(*time) ||
      (clock != CLOCK_MONOTONIC && clock != CLOCK_REALTIME)) {
    return real::pthread_cond_clockwait(condition, mutex, clock, time);
  }
  return wait_for_signal(*fiber, condition, mutex, end_at(clock, *time));
}

FIBERIO_HOOK(int, pthread_cond_signal, pthread_cond_t* condition) {
  return notify(real::pthread_cond_signal, condition, false);
}

FIBERIO_HOOK(int, pthread_cond_broadcast, pthread_cond_t* condition) {
  return notify(real::pthread_cond_broadcast, condition, true);
}

FIBERIO_HOOK(int, cnd_wait, cnd_t* condition, mtx_t* mutex) {
  const HookedFiber fiber(1);
  if (!fiber) return real::cnd_wait(condition, mutex);
  return wait_for_signal(*fiber, condition, mutex, TimePoint::max());
}

FIBERIO_HOOK(int, cnd_timedwait, cnd_t* condition, mtx_t* mutex, const timespec* time) {
  const HookedFiber fiber(1);
  if (!fiber || !is_valid(*time)) return real::cnd_timedwait(condition, mutex, time);
  const int result = wait_for_signal(*fiber, condition, mutex, end_at(CLOCK_REALTIME, *time));
  return result == ETIMEDOUT ? thrd_timedout : result;
}

FIBERIO_HOOK(int, cnd_signal, cnd_t* condition) {
  return notify(real::cnd_signal, condition, false);
}

FIBERIO_HOOK(int, cnd_broadcast, cnd_t* condition) {
  return notify(real::cnd_broadcast, condition, true);
}

}  // namespace fiberio::detail::hooks
