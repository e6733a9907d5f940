// A POSIX semaphore's count stays with libc. A fiber that finds it zero waits in the parking lot
// and then tries again. A post goes both to libc's own waiters and to the lot, and the loser waits
// on. Another process knows nothing of the lot, so a WaitingThread waits on a shared semaphore.
//
// Many callers use a semaphore as a lock and ignore the result, so a wait ignores interruption.

#include <semaphore.h>

#include <cstring>

#include "hooks/call.h"
#include "hooks/real.h"
#include "hooks/threads/on_thread.h"
#include "hooks/threads/parking_lot.h"
#include "hooks/threads/post_relay.h"
#include "hooks/waiting_thread.h"

namespace fiberio::detail::hooks {
namespace {

// glibc offers no other way to read back the attribute, which follows a count the size of a word.
bool is_process_shared(const sem_t* semaphore) {
  int shared = 0;
  std::memcpy(&shared, &semaphore->__size[sizeof(long)], sizeof shared);
  return shared != 0;
}

// This and the next return an errno.
int park_until_taken(FiberState& fiber, sem_t* semaphore, TimePoint end) {
  bool is_taken = false;
  const auto should_park = [&] {
    is_taken = sem_trywait(semaphore) == 0;
    return !is_taken;
  };
  for (;;) {
    const Outcome outcome = semaphore_waiters.park(fiber, semaphore, end, should_park);
    if (is_interruption(outcome)) return ECANCELED;
    if (is_taken || !should_park()) return 0;
    if (outcome == Outcome::elapsed) return ETIMEDOUT;
  }
}

int wait_until_taken(FiberState& fiber, sem_t* semaphore, TimePoint end,
                     absl::FunctionRef<int()> in_libc, const char* hook) {
  if (end <= now()) return ETIMEDOUT;
  int error = 0;
  const auto block = [&] { error = in_libc() == 0 ? 0 : errno; };
  if (is_process_shared(semaphore)) {
    call_on_thread(fiber, hook, block);
  } else if (PostRelay::start_for(fiber)) {
    error = park_until_taken(fiber, semaphore, end);
  } else {
    block_worker(hook, block);
  }
  return error;
}

// `in_libc` makes the same call, and blocks. `time` is null if there is no limit.
int take(FiberState& fiber, sem_t* semaphore, clockid_t clock, const timespec* time,
         absl::FunctionRef<int()> in_libc, const char* hook = __builtin_FUNCTION()) {
  const int callers_errno = errno;
  if (sem_trywait(semaphore) == 0) return 0;
  const TimePoint end = time != nullptr ? end_at(clock, *time) : TimePoint::max();
  const int error = wait_until_taken(fiber, semaphore, end, in_libc, hook);
  errno = error == 0 ? callers_errno : error;
  return error == 0 ? 0 : -1;
}

}  // namespace

FIBERIO_HOOK(int, sem_wait, sem_t* semaphore) {
  const HookedFiber fiber;
  if (!fiber) return real::sem_wait(semaphore);
  return take(*fiber, semaphore, CLOCK_MONOTONIC, nullptr,
              [&] { return real::sem_wait(semaphore); });
}

FIBERIO_HOOK(int, sem_timedwait, sem_t* semaphore, const timespec* time) {
  const HookedFiber fiber;
  if (!fiber || !is_valid(*time)) return real::sem_timedwait(semaphore, time);
  return take(*fiber, semaphore, CLOCK_REALTIME, time,
              [&] { return real::sem_timedwait(semaphore, time); });
}

FIBERIO_HOOK(int, sem_clockwait, sem_t* semaphore, clockid_t clock, const timespec* time) {
  const HookedFiber fiber;
  if (!fiber || !is_valid(*time) || (clock != CLOCK_MONOTONIC && clock != CLOCK_REALTIME)) {
    return real::sem_clockwait(semaphore, clock, time);
  }
  return take(*fiber, semaphore, clock, time,
              [&] { return real::sem_clockwait(semaphore, clock, time); });
}

// Once libc has counted the post, a waiter may destroy the semaphore. Only its address is used
// then.
FIBERIO_HOOK(int, sem_post, sem_t* semaphore) {
  const int result = real::sem_post(semaphore);
  // The lot's barrier. On these two, libc's releasing compare-and-swap already comes before a later
  // seq_cst load.
#if !defined(__x86_64__) && !defined(__aarch64__)
  fence();
#endif
  if (result != 0 || !semaphore_waiters.may_have_waiters(semaphore)) return result;
  this_thread.in_signal_handler ? PostRelay::notify() : semaphore_waiters.unpark_one(semaphore);
  return 0;
}

}  // namespace fiberio::detail::hooks
