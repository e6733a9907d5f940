// The locks that a fiber may hold. held_locks.h says why they are counted.

#include "hooks/held_locks.h"
#include "hooks/real.h"

namespace fiberio::detail::hooks {
namespace {

const char* kind_of_lock(const pthread_mutex_t* /*lock*/) { return "pthread mutex"; }
const char* kind_of_lock(const pthread_rwlock_t* /*lock*/) { return "pthread rwlock"; }
const char* kind_of_lock(const pthread_spinlock_t* /*lock*/) { return "pthread spin lock"; }
const char* kind_of_lock(const mtx_t* /*lock*/) { return "C11 mutex"; }
const char* kind_of_lock(const FILE* /*lock*/) { return "stdio stream"; }

const void* address_of(const volatile void* lock) { return const_cast<const void*>(lock); }

// It is inlined so that the return address is the hook's.
template <class Function, class Lock, class... Args>
[[gnu::always_inline]] inline int take_lock(Real<Function>& take, Lock* lock, Args... args) {
  if (WorkerSlot::current_on_entry() == nullptr) return take(lock, args...);
  const int error = take(lock, args...);
  if (error == 0 || error == EOWNERDEAD) {
    count_lock({kind_of_lock(lock), address_of(lock), __builtin_return_address(0)});
  }
  return error;
}

template <class Lock>
int drop_lock(Real<int(Lock*)>& unlock, Lock* lock) {
  if (WorkerSlot::current_on_entry() == nullptr) return unlock(lock);
  const int error = unlock(lock);
  if (error == 0) count_unlock(address_of(lock));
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
  count_lock({kind_of_lock(stream), stream, __builtin_return_address(0)});
}

FIBERIO_HOOK(void, funlockfile, FILE* stream) {
  real::funlockfile(stream);
  count_unlock(stream);
}

}  // namespace fiberio::detail::hooks
