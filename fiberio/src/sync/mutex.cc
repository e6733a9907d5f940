// `state_` holds the owner's identity, or zero, and kWaiters if unlocking has someone to wake.
// Taking it acquires and giving it up releases. kWaiters changes only under `lock_`.
//
// Unlocking frees the mutex and wakes the first waiter, which then competes with newcomers: handing
// over each time would leave the mutex idle for the length of every wakeup. A waiter that loses
// goes back to the front, and the next unlock does hand over to it, so nobody loses twice. The
// woken waiter, not the unlocker, restores kWaiters for those behind it; until it does, others lock
// and unlock at full speed.

#include <fiberio/schedulers/detail/fatal.h>
#include <fiberio/sync/mutex.h>

#include "wait/thread_role.h"
#include "wait/waiter.h"

namespace fiberio {
namespace {

constexpr const char* kLockMutex = "lock a Mutex";
constexpr std::uintptr_t kWaiters = 1;
constexpr auto kRelaxed = std::memory_order_relaxed;

struct MutexNode : detail::WaitNode {
  explicit MutexNode(detail::Waiter& waiter) : WaitNode(waiter), identity(waiter.identity()) {}
  std::uintptr_t identity;
  bool has_lost = false;
};

std::uintptr_t owner_in(std::uintptr_t state) { return state & ~kWaiters; }

}  // namespace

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
  return try_take(detail::Waiter::current().identity());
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

[[gnu::noinline]] void Mutex::lock_slow() {
  detail::Waiter& waiter = detail::Waiter::current_on_entry();
  waiter.spend_budget();
  const std::uintptr_t self = waiter.identity();
  if (try_take(self)) return;
  if (owner_in(state_.load(kRelaxed)) == self) detail::fatal("a Mutex is locked by its own holder");

  if ((!waiter.is_fiber() || waiter.host().has_peers()) && spin_for(self)) return;

  MutexNode wait_node(waiter);
  detail::SpinGuard guard(lock_);
  ++contenders_;
  for (bool woken = false;;) {
    std::uintptr_t state = state_.load(kRelaxed);
    if (owner_in(state) == self) break;
    const std::uintptr_t others = waiters_.empty() ? 0 : kWaiters;
    const std::uintptr_t wanted = state == 0 ? self | others : state | kWaiters;
    if (!state_.compare_exchange_weak(state, wanted, std::memory_order_acquire)) continue;
    if (state == 0) break;

    waiter.open_wait(detail::Interruptible::no);
    wait_node.has_lost = std::exchange(woken, true);
    wait_node.has_lost ? waiters_.push_front(wait_node) : waiters_.push(wait_node);
    guard.unlock();
    const detail::Outcome outcome = waiter.park({detail::Awaited::lock(kLockMutex, state_)});
    guard.lock();
    // Only a simulation ends this wait early, to break a deadlock.
    if (outcome != detail::Outcome::ok) [[unlikely]] {
      waiters_.leave(wait_node);
      if (waiters_.empty()) state_.fetch_and(~kWaiters, kRelaxed);
      --contenders_;
      detail::simulation->unwind(kLockMutex);
    }
  }
  --contenders_;
  detail::tsan_acquire(&state_);
}

[[gnu::noinline]] void Mutex::unlock_slow() {
  const std::uintptr_t self = detail::Waiter::current_on_entry().identity();
  const detail::SimulationPoints points;
  if (try_give_up(self)) return;
  detail::SpinGuard guard(lock_);
  if (owner_in(state_.load(kRelaxed)) != self) {
    detail::fatal("a Mutex is unlocked by other than its holder");
  }
  const auto& next = static_cast<MutexNode&>(*waiters_.choose_one());
  const std::uintptr_t others = waiters_.empty() ? 0 : kWaiters;
  state_.store(next.has_lost ? next.identity | others : 0, std::memory_order_release);
  guard.unlock();
  next.wake();
}

}  // namespace fiberio
