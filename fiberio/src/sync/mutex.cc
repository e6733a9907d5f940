// `state_` holds the owner's identity, or zero, and kWaiters if unlocking has someone to wake.
// Taking it acquires and giving it up releases. kWaiters changes only under `lock_`.
//
// Unlocking frees the mutex and wakes the first waiter, which then competes with newcomers: handing
// over each time would leave the mutex idle for the length of every wakeup. A waiter that loses
// goes back to the front, and the next unlock does hand over to it, so nobody loses twice. The
// woken waiter, not the unlocker, restores kWaiters for those behind it; until it does, others lock
// and unlock at full speed.
//
// So others depend on a woken waiter until it runs. If its worker is stuck, the Monitor revokes its
// Handoff, and does for it what it would have done: takes the mutex if that is free, and unlocks.
// Only then can a waiter lose more than once.
//
// An interruption ends only a wait that no unlock has chosen. A waiter that was chosen goes on to
// take the mutex or to restore kWaiters, as any other does, so neither the lock nor a wakeup is
// lost.

#include <fiberio/schedulers/detail/fatal.h>
#include <fiberio/sync/mutex.h>

#include "task/failed_try.h"
#include "wait/thread_role.h"
#include "wait/waiter.h"

namespace fiberio {
namespace {

constexpr const char* kLockMutex = "lock a Mutex";
constexpr std::uintptr_t kWaiters = 1;
constexpr auto kRelaxed = std::memory_order_relaxed;

std::uintptr_t owner_in(std::uintptr_t state) { return state & ~kWaiters; }

}  // namespace

class Mutex::Request final : public detail::WaitNode, public detail::Handoff {
 public:
  Request(Mutex& mutex, detail::Waiter& waiter)
      : WaitNode(waiter),
        Handoff(mutex.lock_, mutex.waiters_, Order::any),
        identity(waiter.identity()),
        mutex_(mutex) {}

  const std::uintptr_t identity;
  bool has_lost = false;

 private:
  void revoke(detail::WakeList& next) override;

  Mutex& mutex_;
};

Mutex::~Mutex() {
  const detail::SpinGuard guard(lock_);
  if (contenders_ != 0) detail::destroyed_with_waiters("a Mutex");
}

inline bool Mutex::try_take(std::uintptr_t self) {
  // kWaiters is never set without an owner.
  std::uintptr_t state = 0;
  if (!state_.compare_exchange_strong(state, self, std::memory_order_acquire)) return false;
  detail::tsan_acquire(&state_);
  return true;
}

// The usual cases of lock and unlock make no call, and so save no register.
[[gnu::noinline]] void Mutex::lock() {
  const detail::Waiter* fiber = detail::Waiter::spend_budget_quietly();
  if (fiber == nullptr || detail::reports_to_tsan() || !fiber->has_identity() ||
      !try_take(fiber->known_identity())) [[unlikely]] {
    lock_slow();
  }
}

bool Mutex::try_lock() {
  detail::simulation_point();
  return try_take(detail::Waiter::current().identity()) || detail::fail_try();
}

inline bool Mutex::try_give_up(std::uintptr_t self) {
  detail::tsan_release(&state_);
  return state_.compare_exchange_strong(self, 0, std::memory_order_release, kRelaxed);
}

[[gnu::noinline]] void Mutex::unlock() {
  const detail::Worker* worker = detail::Worker::current_on_entry();
  if (worker == nullptr || worker->slow_path() != 0 || detail::reports_to_tsan() ||
      !try_give_up(static_cast<detail::Waiter*>(worker->running())->known_identity()))
      [[unlikely]] {
    unlock_slow();
  }
}

// An owner that is running elsewhere is usually done sooner than a wakeup could be. Once there are
// waiters, it has shown that it is not.
inline bool Mutex::spin_for(std::uintptr_t self) {
  detail::Backoff backoff;
  for (int round = 0; round < 2 && (state_.load(kRelaxed) & kWaiters) == 0; ++round) {
    backoff.pause();
    if (state_.load(kRelaxed) == 0 && try_take(self)) return true;
  }
  return false;
}

// Returns true if `self` now owns the mutex. Otherwise the owner's unlock will look for a waiter.
inline bool Mutex::take_or_mark_waiters(std::uintptr_t self) {
  for (std::uintptr_t state = state_.load(kRelaxed); owner_in(state) != self;) {
    const std::uintptr_t others = waiters_.empty() ? 0 : kWaiters;
    const std::uintptr_t wanted = state == 0 ? self | others : state | kWaiters;
    if (!state_.compare_exchange_weak(state, wanted, std::memory_order_acquire)) continue;
    if (state != 0) return false;
    break;
  }
  detail::tsan_acquire(&state_);
  return true;
}

inline detail::Outcome Mutex::contend(detail::Waiter& waiter, detail::Interruptible interruptible) {
  const std::uintptr_t self = waiter.identity();
  if (owner_in(state_.load(kRelaxed)) == self) detail::fatal("a Mutex is locked by its own holder");
  if ((!waiter.is_fiber() || waiter.host().has_peers()) && spin_for(self)) {
    return detail::Outcome::ok;
  }

  Request request(*this, waiter);
  detail::Outcome outcome = detail::Outcome::ok;
  detail::SpinGuard guard(lock_);
  ++contenders_;
  for (bool woken = false; outcome == detail::Outcome::ok && !take_or_mark_waiters(self);) {
    waiter.open_wait(interruptible);
    request.expect(detail::handoffs_for(waiter));
    request.has_lost = std::exchange(woken, true);
    request.has_lost ? waiters_.push_front(request) : waiters_.push(request);
    guard.unlock();
    outcome = waiter.park({detail::Awaited::lock(kLockMutex, state_)});
    guard.lock();
    request.take_up();
  }
  if (outcome != detail::Outcome::ok) [[unlikely]] {
    waiters_.leave(request);
    if (waiters_.empty()) state_.fetch_and(~kWaiters, kRelaxed);
  }
  --contenders_;
  return outcome;
}

[[gnu::noinline, gnu::flatten]] void Mutex::lock_slow() {
  detail::Waiter& waiter = detail::Waiter::current_on_entry();
  waiter.spend_budget();
  if (try_take(waiter.identity())) return;
  // Only a simulation ends this wait early, to break a deadlock.
  if (contend(waiter, detail::Interruptible::no) != detail::Outcome::ok) [[unlikely]] {
    detail::simulation->unwind(kLockMutex);
  }
}

[[gnu::noinline, gnu::flatten]] absl::Status Mutex::lock_interruptibly() {
  detail::Waiter& waiter = detail::Waiter::current_on_entry();
  detail::Outcome outcome = waiter.cancellation_point();
  if (outcome == detail::Outcome::ok && !try_take(waiter.identity())) {
    outcome = contend(waiter, detail::Interruptible::yes);
  }
  return detail::to_status(outcome, kLockMutex);
}

// Returns the waiter to wake. There may be none, since waiters can be interrupted.
inline Mutex::Request* Mutex::release_to_next() {
  auto* next = static_cast<Request*>(waiters_.choose_one());
  const std::uintptr_t others = waiters_.empty() ? 0 : kWaiters;
  const bool hands_over = next != nullptr && next->has_lost;
  state_.store(hands_over ? next->identity | others : 0, std::memory_order_release);
  if (hands_over || others != 0) next->begin();
  return next;
}

[[gnu::noinline, gnu::flatten]] void Mutex::unlock_slow() {
  const std::uintptr_t self = detail::Waiter::current_on_entry().identity();
  const detail::SimulationPoints points;
  if (try_give_up(self)) return;
  detail::SpinGuard guard(lock_);
  if (owner_in(state_.load(kRelaxed)) != self) {
    detail::fatal("a Mutex is unlocked by other than its holder");
  }
  const Request* next = release_to_next();
  guard.unlock();
  if (next != nullptr) next->wake();
}

void Mutex::Request::revoke(detail::WakeList& next) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  if (!mutex_.take_or_mark_waiters(identity)) return;
  if (Request* request = mutex_.release_to_next()) next.add(*request);
}

}  // namespace fiberio
