#include <fiberio/schedulers/detail/fatal.h>
#include <fiberio/sync/shared_mutex.h>

#include "task/failed_try.h"
#include "wait/thread_role.h"
#include "wait/waiter.h"

namespace fiberio {

using detail::Waiter;

class SharedMutex::Request final : public detail::WaitNode, public detail::Handoff {
 public:
  Request(SharedMutex& mutex, Waiter& waiter, Access wanted)
      : WaitNode(waiter),
        Handoff(mutex.lock_, mutex.waiters_, Order::arrival),
        access(wanted),
        identity(waiter.identity()),
        mutex_(mutex) {}

  const Access access;
  const std::uintptr_t identity;

 private:
  void revoke(detail::WakeList& next) override ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if (access == Access::shared) {
      --mutex_.readers_;
    } else {
      mutex_.writer_.store(0, std::memory_order_relaxed);
    }
    mutex_.grant_to_waiters(next);
  }

  SharedMutex& mutex_;
};

SharedMutex::~SharedMutex() {
  const detail::SpinGuard guard(lock_);
  if (waiters_.in_use()) detail::destroyed_with_waiters("a SharedMutex");
}

bool SharedMutex::try_lock() { return try_for(Access::exclusive) || detail::fail_try(); }
bool SharedMutex::try_lock_shared() { return try_for(Access::shared) || detail::fail_try(); }

void SharedMutex::lock() { wait_for(Access::exclusive); }

// The usual case of these two makes no call, and so saves no register.
[[gnu::noinline]] void SharedMutex::lock_shared() {
  if (Waiter::spend_budget_quietly() == nullptr || !lock_.try_lock_quietly()) [[unlikely]] {
    return wait_for(Access::shared);
  }
  const bool is_granted = waiters_.empty() && grant(Access::shared, 0);
  lock_.unlock();
  if (!is_granted) [[unlikely]] {
    wait_for(Access::shared);
  }
}

void SharedMutex::unlock_shared() {
  if (detail::simulation != nullptr || !lock_.try_lock_quietly()) [[unlikely]] {
    return unlock_shared_slow();
  }
  const bool is_simple = readers_ > 0 && waiters_.empty();
  if (is_simple) --readers_;
  lock_.unlock();
  if (!is_simple) [[unlikely]] {
    unlock_shared_slow();
  }
}

void SharedMutex::unlock() {
  const detail::SimulationPoints points;
  detail::WakeList chosen;
  const detail::SpinGuard guard(lock_);
  if (writer_ != Waiter::current().identity()) {
    detail::fatal("a SharedMutex is unlocked by other than its holder");
  }
  writer_.store(0, std::memory_order_relaxed);
  grant_to_waiters(chosen);
}

[[gnu::noinline]] void SharedMutex::unlock_shared_slow() {
  const detail::SimulationPoints points;
  detail::WakeList chosen;
  const detail::SpinGuard guard(lock_);
  if (readers_ == 0) detail::fatal("unlock_shared on a SharedMutex that has no readers");
  --readers_;
  grant_to_waiters(chosen);
}

// The guard holds the lock on entry. A waiter whose grant was revoked goes back to the front.
inline void SharedMutex::park_for(Waiter& waiter, Access access,
                                  detail::SpinGuard& guard) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  const char* what = access == Access::shared ? "lock_shared a SharedMutex" : "lock a SharedMutex";
  Request request(*this, waiter, access);
  for (waiters_.push(request);; waiters_.push_front(request)) {
    waiter.open_wait(detail::Interruptible::no);
    request.expect(detail::handoffs_for(waiter));
    guard.unlock();
    // Only a simulation ends this wait early, to break a deadlock.
    if (waiter.park({detail::Awaited::lock(what, writer_)}) != detail::Outcome::ok) [[unlikely]] {
      detail::WakeList chosen;
      const detail::SpinGuard again(lock_);
      waiters_.leave(request);
      grant_to_waiters(chosen);
      detail::simulation->unwind(what);
    }
    if (!request.is_revocable()) return;
    guard.lock();
    if (request.take_up() || grant(access, request.identity)) return;
  }
}

[[gnu::noinline, gnu::flatten]] void SharedMutex::wait_for(Access access) {
  Waiter& waiter = Waiter::current_on_entry();
  waiter.spend_budget();
  detail::SpinGuard guard(lock_);
  if (waiters_.empty() && grant(access, waiter.identity())) return;
  if (writer_ == waiter.identity()) detail::fatal("a SharedMutex is locked by its own holder");
  park_for(waiter, access, guard);
}

bool SharedMutex::try_for(Access access) {
  detail::simulation_point();
  const detail::SpinGuard guard(lock_);
  return waiters_.empty() && grant(access, Waiter::current().identity());
}

inline bool SharedMutex::grant(Access access, std::uintptr_t identity) {
  if (writer_ != 0) return false;
  if (access == Access::shared) {
    ++readers_;
  } else if (readers_ == 0) {
    writer_.store(identity, std::memory_order_relaxed);
  }
  return access == Access::shared || readers_ == 0;
}

// These waits cannot be interrupted, so the first is always the one that is chosen.
[[gnu::flatten]] void SharedMutex::grant_to_waiters(detail::WakeList& chosen) {
  while (!waiters_.empty()) {
    const auto& first = static_cast<const Request&>(waiters_.waiters().front());
    if (!grant(first.access, first.identity)) return;
    auto& next = static_cast<Request&>(*waiters_.choose_one());
    next.begin();
    chosen.add(next);
  }
}

}  // namespace fiberio
