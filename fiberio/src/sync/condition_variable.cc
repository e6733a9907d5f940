#include <type_traits>

#include <absl/cleanup/cleanup.h>

#include <fiberio/runtime/this_fiber.h>
#include <fiberio/schedulers/detail/fatal.h>
#include <fiberio/sync/condition_variable.h>
#include <fiberio/sync/event.h>

#include "wait/thread_role.h"
#include "wait/waiter.h"

namespace fiberio {
namespace {

using detail::Outcome;
using detail::Waiter;

constexpr const char* kWhat = "wait on a ConditionVariable";

// The status comes first, since making it may run the program's stop callbacks, which may want the
// lock.
template <class Lock>
[[gnu::always_inline]] inline absl::Status relock(Lock& lock, Outcome outcome) {
  absl::Status status = to_status(outcome, kWhat);
  lock.lock();
  return status;
}

// As Waiter::cancellation_point, but the others need the lock to make use of the turn that it
// yields.
template <class Lock>
[[gnu::always_inline]] inline absl::Status cancellation_point(Waiter& waiter, Lock& lock) {
  if constexpr (std::is_same_v<Lock, std::unique_lock<Mutex>>) {
    if (!lock.owns_lock()) detail::fatal("a ConditionVariable is waited on without the lock");
  }
  const Outcome outcome = waiter.interruption();
  if (outcome == Outcome::ok) return absl::OkStatus();
  lock.unlock();
  this_fiber::yield();
  return relock(lock, outcome);
}

template <class Lock, class WaitOnce>
[[gnu::always_inline]] inline absl::Status wait_until(Waiter& waiter, Lock& lock,
                                                      absl::FunctionRef<bool()> ready,
                                                      WaitOnce wait_once) {
  absl::Status status = cancellation_point(waiter, lock);
  while (status.ok() && !ready()) status = wait_once();
  return status;
}

}  // namespace

// Holds a waiter's place in the line. An unknown lock's unlock may itself wait or notify, so it can
// run neither under the SpinLock nor with the waiter's own wait open.
class ConditionVariable::Proxy final : detail::Wakeable {
 public:
  explicit Proxy(ConditionVariable& condition)
      : Wakeable([](Wakeable& self) { static_cast<Proxy&>(self).notified_.set(); }),
        condition_(condition) {
    const detail::SpinGuard guard(condition.lock_);
    wait_word().open(0);
    condition.waiters_.push(wait_node_);
  }

  // Calls unlock and waits. If either throws, the place is given up.
  Outcome wait(absl::FunctionRef<void()> unlock) {
    absl::Cleanup if_it_throws = [this] { withdraw(); };
    unlock();
    const Outcome outcome = detail::interruption_in(notified_.wait());
    std::move(if_it_throws).Cancel();
    return outcome == Outcome::ok || withdraw() ? outcome : Outcome::ok;
  }

 private:
  // False if a notification has chosen it. That has then arrived.
  bool withdraw() {
    if (wait_word().abandon()) {
      const detail::SpinGuard guard(condition_.lock_);
      condition_.waiters_.leave(wait_node_);
      return true;
    }
    detail::wait_uninterruptibly(notified_);
    return false;
  }

  ConditionVariable& condition_;
  detail::WaitNode wait_node_{*this};
  Event notified_;
};

ConditionVariable::~ConditionVariable() {
  const detail::SpinGuard guard(lock_);
  if (waiters_.in_use()) detail::destroyed_with_waiters("a ConditionVariable");
}

[[gnu::noinline]] absl::Status ConditionVariable::wait(std::unique_lock<Mutex>& lock) {
  Waiter& waiter = Waiter::current_on_entry();
  detail::simulation_point();
  if (absl::Status status = cancellation_point(waiter, lock); !status.ok()) return status;

  detail::WaitNode wait_node(waiter);
  detail::SpinGuard guard(lock_);
  {
    const detail::SimulationHold hold;
    lock.unlock();  // Under the guard, so that no notification fits in between.
  }
  return relock(lock, waiter.wait_in(waiters_, wait_node, guard, {{kWhat, this}}));
}

[[gnu::noinline]] absl::Status ConditionVariable::wait(std::unique_lock<Mutex>& lock,
                                                       absl::FunctionRef<bool()> ready) {
  Waiter& waiter = Waiter::current_on_entry();
  waiter.spend_budget();
  return wait_until(waiter, lock, ready, [&] { return wait(lock); });
}

absl::Status ConditionVariable::wait_any(const AnyLock& lock) {
  // If the caller is interrupted already, it must not take a notification.
  if (absl::Status status = cancellation_point(Waiter::current(), lock); !status.ok())
    return status;
  const Outcome outcome = Proxy(*this).wait(lock.unlock);
  return relock(lock, outcome);
}

// The lock may be a thread's, so it is let go for a yield.
absl::Status ConditionVariable::wait_any(const AnyLock& lock, absl::FunctionRef<bool()> ready) {
  Waiter& waiter = Waiter::current();
  const bool may_switch = waiter.may_spending_switch();
  if (may_switch) lock.unlock();
  waiter.spend_budget();
  if (may_switch) lock.lock();
  return wait_until(waiter, lock, ready, [&] { return wait_any(lock); });
}

void ConditionVariable::notify_one() {
  const detail::SimulationPoints points;
  detail::SpinGuard guard(lock_);
  const detail::WaitNode* wait_node = waiters_.choose_one();
  guard.unlock();
  if (wait_node != nullptr) wait_node->wake();
}

void ConditionVariable::notify_all() {
  const detail::SimulationPoints points;
  detail::WakeList chosen;
  const detail::SpinGuard guard(lock_);
  waiters_.choose_all(chosen);
}

}  // namespace fiberio
