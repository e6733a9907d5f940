// A thread's locks know nothing of fibers. If their holder were parked, the next fiber on its
// worker would either block the thread for good or, with a recursive lock, walk in. So each fiber
// counts those that it holds, and meanwhile its calls pass straight through.

#include "hooks/caller.h"
#include "hooks/real.h"

namespace fiberio::detail::hooks {

[[gnu::noinline]] void count_lock() {
  if (FiberState* fiber = calling_fiber()) ++fiber->locks_held;
}

[[gnu::noinline]] void count_unlock() {
  FiberState* fiber = calling_fiber();
  if (fiber != nullptr && fiber->locks_held != 0) --fiber->locks_held;
}

namespace {

template <class Function, class... Args>
int take_lock(Real<Function>& lock, Args... args) {
  if (WorkerSlot::current_on_entry() == nullptr) return lock(args...);
  const int error = lock(args...);
  if (error == 0 || error == EOWNERDEAD) count_lock();
  return error;
}

template <class Lock>
int drop_lock(Real<int(Lock*)>& unlock, Lock* lock) {
  if (WorkerSlot::current_on_entry() == nullptr) return unlock(lock);
  const int error = unlock(lock);
  if (error == 0) count_unlock();
  return error;
}

}  // namespace

static_assert(thrd_success == 0);

// NOLINTBEGIN(bugprone-macro-parentheses)
#define FIBERIO_HOOK_LOCK(name, Lock) \
  FIBERIO_HOOK(int, name, Lock* lock) { return take_lock(real::name, lock); }
#define FIBERIO_HOOK_TIMED_LOCK(name, Lock)                   \
  FIBERIO_HOOK(int, name, Lock* lock, const timespec* time) { \
    return take_lock(real::name, lock, time);                 \
  }
#define FIBERIO_HOOK_CLOCK_LOCK(name, Lock)                                    \
  FIBERIO_HOOK(int, name, Lock* lock, clockid_t clock, const timespec* time) { \
    return take_lock(real::name, lock, clock, time);                           \
  }
#define FIBERIO_HOOK_UNLOCK(name, Lock) \
  FIBERIO_HOOK(int, name, Lock* lock) { return drop_lock(real::name, lock); }
// NOLINTEND(bugprone-macro-parentheses)

FIBERIO_HOOK_LOCK(pthread_mutex_lock, pthread_mutex_t)
FIBERIO_HOOK_LOCK(pthread_mutex_trylock, pthread_mutex_t)
FIBERIO_HOOK_TIMED_LOCK(pthread_mutex_timedlock, pthread_mutex_t)
FIBERIO_HOOK_CLOCK_LOCK(pthread_mutex_clocklock, pthread_mutex_t)
FIBERIO_HOOK_UNLOCK(pthread_mutex_unlock, pthread_mutex_t)

FIBERIO_HOOK_LOCK(pthread_rwlock_rdlock, pthread_rwlock_t)
FIBERIO_HOOK_LOCK(pthread_rwlock_wrlock, pthread_rwlock_t)
FIBERIO_HOOK_LOCK(pthread_rwlock_tryrdlock, pthread_rwlock_t)
FIBERIO_HOOK_LOCK(pthread_rwlock_trywrlock, pthread_rwlock_t)
FIBERIO_HOOK_TIMED_LOCK(pthread_rwlock_timedrdlock, pthread_rwlock_t)
FIBERIO_HOOK_TIMED_LOCK(pthread_rwlock_timedwrlock, pthread_rwlock_t)
FIBERIO_HOOK_CLOCK_LOCK(pthread_rwlock_clockrdlock, pthread_rwlock_t)
FIBERIO_HOOK_CLOCK_LOCK(pthread_rwlock_clockwrlock, pthread_rwlock_t)
FIBERIO_HOOK_UNLOCK(pthread_rwlock_unlock, pthread_rwlock_t)

FIBERIO_HOOK_LOCK(pthread_spin_lock, pthread_spinlock_t)
FIBERIO_HOOK_LOCK(pthread_spin_trylock, pthread_spinlock_t)
FIBERIO_HOOK_UNLOCK(pthread_spin_unlock, pthread_spinlock_t)

FIBERIO_HOOK_LOCK(mtx_lock, mtx_t)
FIBERIO_HOOK_LOCK(mtx_trylock, mtx_t)
FIBERIO_HOOK_TIMED_LOCK(mtx_timedlock, mtx_t)
FIBERIO_HOOK_UNLOCK(mtx_unlock, mtx_t)

FIBERIO_HOOK_LOCK(ftrylockfile, FILE)

FIBERIO_HOOK(void, flockfile, FILE* stream) {
  real::flockfile(stream);
  count_lock();
}

FIBERIO_HOOK(void, funlockfile, FILE* stream) {
  real::funlockfile(stream);
  count_unlock();
}

FIBERIO_HOOK(int, pthread_once, pthread_once_t* once, void (*routine)()) {
  if (WorkerSlot::current_on_entry() == nullptr) return real::pthread_once(once, routine);
  return call_as_lock_holder(real::pthread_once, once, routine);
}

FIBERIO_HOOK(void, call_once, ::once_flag* once, void (*routine)()) {
  call_as_lock_holder(real::call_once, once, routine);
}

}  // namespace fiberio::detail::hooks
