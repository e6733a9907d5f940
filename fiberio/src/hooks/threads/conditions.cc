// A fiber that waits on a pthread condition variable gives up its mutex, and the one that will
// signal it may be parked on the same worker, as with a pool of connections. So it must park too.
//
// It joins a bucket, found by the variable's address, before it unlocks the mutex. Whoever changes
// the condition under that mutex therefore sees the bucket's length, which can be relaxed. A signal
// goes both to the bucket and to libc's own waiters; POSIX allows the extra wakeup.

#include <array>

#include <boost/intrusive/list.hpp>

#include "hooks/call.h"
#include "hooks/real.h"

namespace fiberio::detail::hooks {
namespace {

struct Sleeper : boost::intrusive::list_base_hook<> {
  const void* condition = nullptr;
  WaitList alone;
};

struct alignas(64) Bucket {
  std::atomic<int> length = 0;
  SpinLock lock;
  // The list is made at first use, and never destroyed.
  boost::intrusive::list<Sleeper>* sleepers ABSL_GUARDED_BY(lock) = nullptr;
};

Bucket& bucket_for(const void* condition) {
  static constinit std::array<Bucket, 61> buckets = {};
  return buckets[reinterpret_cast<std::uintptr_t>(condition) / alignof(pthread_cond_t) %
                 buckets.size()];
}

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

FiberState* fiber_to_park(const pthread_cond_t* condition, const timespec* time) {
  FiberState* fiber = fiber_that_may_park(1);
  if (fiber == nullptr || is_process_shared(condition)) return nullptr;
  return time == nullptr || is_valid(*time) ? fiber : nullptr;
}

int lock_mutex(pthread_mutex_t* mutex) { return pthread_mutex_lock(mutex); }
int lock_mutex(mtx_t* mutex) { return mtx_lock(mutex); }
int unlock_mutex(pthread_mutex_t* mutex) { return pthread_mutex_unlock(mutex); }
int unlock_mutex(mtx_t* mutex) { return mtx_unlock(mutex); }

// A wait on a condition variable has no way to report an interruption, and so ignores it.
template <class Lock>
int wait_for_signal(FiberState& fiber, const void* condition, Lock* mutex, TimePoint end) {
  const Tie tie;
  const int callers_errno = errno;
  Bucket& bucket = bucket_for(condition);
  Sleeper sleeper;
  sleeper.condition = condition;
  WaitNode wait_node(fiber);

  SpinGuard guard(bucket.lock);
  if (bucket.sleepers == nullptr) bucket.sleepers = new boost::intrusive::list<Sleeper>;
  bucket.sleepers->push_back(sleeper);
  bucket.length.fetch_add(1, std::memory_order_relaxed);
  const int error = unlock_mutex(mutex);
  Outcome outcome = Outcome::ok;
  if (error == 0) {
    outcome = fiber.wait_in(
        sleeper.alone, wait_node, guard,
        {.awaited = {"wait on a pthread condition variable", condition}, .until = end},
        Interruptible::no);
    guard.lock();
  }
  if (sleeper.is_linked()) bucket.sleepers->erase(bucket.sleepers->iterator_to(sleeper));
  bucket.length.fetch_sub(1, std::memory_order_relaxed);
  guard.unlock();

  errno = callers_errno;
  if (error != 0) return error;
  if (const int relocked = lock_mutex(mutex)) return relocked;
  return outcome == Outcome::elapsed ? ETIMEDOUT : 0;
}

[[gnu::noinline]] void wake_bucket(Bucket& bucket, const void* condition, bool all) {
  if (!has_runtime_in_this_process()) return;
  WakeList chosen;
  const SpinGuard guard(bucket.lock);
  for (auto sleeper = bucket.sleepers->begin(); sleeper != bucket.sleepers->end();) {
    if (sleeper->condition != condition) {
      ++sleeper;
      continue;
    }
    WaitNode* wait_node = sleeper->alone.choose_one();
    sleeper = bucket.sleepers->erase(sleeper);
    if (wait_node == nullptr) continue;
    chosen.add(*wait_node);
    if (!all) return;
  }
}

// libc goes first, since a fiber that has been woken may destroy the variable.
template <class Condition>
int notify(Real<int(Condition*)>& in_libc, Condition* condition, bool all) {
  Bucket& bucket = bucket_for(condition);
  if (bucket.length.load(std::memory_order_relaxed) == 0) return in_libc(condition);
  const int error = in_libc(condition);
  wake_bucket(bucket, condition, all);
  return error;
}

}  // namespace

FIBERIO_HOOK(int, pthread_cond_wait, pthread_cond_t* condition, pthread_mutex_t* mutex) {
  FiberState* fiber = fiber_to_park(condition, nullptr);
  if (fiber == nullptr) return real::pthread_cond_wait(condition, mutex);
  return wait_for_signal(*fiber, condition, mutex, TimePoint::max());
}

FIBERIO_HOOK(int, pthread_cond_timedwait, pthread_cond_t* condition, pthread_mutex_t* mutex,
             const timespec* time) {
  FiberState* fiber = fiber_to_park(condition, time);
  if (fiber == nullptr) return real::pthread_cond_timedwait(condition, mutex, time);
  return wait_for_signal(*fiber, condition, mutex, end_at(clock_of(condition), *time));
}

FIBERIO_HOOK(int, pthread_cond_clockwait, pthread_cond_t* condition, pthread_mutex_t* mutex,
             clockid_t clock, const timespec* time) {
  FiberState* fiber = fiber_to_park(condition, time);
  if (fiber == nullptr || (clock != CLOCK_MONOTONIC && clock != CLOCK_REALTIME)) {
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
  FiberState* fiber = fiber_that_may_park(1);
  if (fiber == nullptr) return real::cnd_wait(condition, mutex);
  return wait_for_signal(*fiber, condition, mutex, TimePoint::max());
}

FIBERIO_HOOK(int, cnd_timedwait, cnd_t* condition, mtx_t* mutex, const timespec* time) {
  FiberState* fiber = fiber_that_may_park(1);
  if (fiber == nullptr || !is_valid(*time)) return real::cnd_timedwait(condition, mutex, time);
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
