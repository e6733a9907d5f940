#include <fiberio/runtime/this_fiber.h>
#include <fiberio/schedulers/detail/fatal.h>
#include <fiberio/sync/condition_variable.h>

#include "wait/thread_role.h"
#include "wait/waiter.h"

namespace fiberio {
namespace {

using detail::Outcome;
using detail::Waiter;

constexpr const char* kWhat = "wait on a ConditionVariable";

// As Waiter::cancellation_point, but the others need the mutex to make use of the turn that it
// yields.
[[gnu::always_inline]] inline Outcome cancellation_point(Waiter& waiter,
                                                         std::unique_lock<Mutex>& lock) {
  if (!lock.owns_lock()) detail::fatal("a ConditionVariable is waited on without the lock");
  const Outcome outcome = waiter.interruption();
  if (outcome != Outcome::ok) {
    lock.unlock();
    this_fiber::yield();
    lock.lock();
  }
  return outcome;
}

}  // namespace

ConditionVariable::~ConditionVariable() {
  const detail::SpinGuard guard(lock_);
  if (waiters_.in_use()) detail::destroyed_with_waiters("a ConditionVariable");
}

[[gnu::noinline]] absl::Status ConditionVariable::wait(std::unique_lock<Mutex>& lock) {
  Waiter& waiter = Waiter::current_on_entry();
  detail::simulation_point();
  Outcome outcome = cancellation_point(waiter, lock);
  if (outcome != Outcome::ok) return to_status(outcome, kWhat);

  detail::WaitNode wait_node(waiter);
  detail::SpinGuard guard(lock_);
  {
    const detail::SimulationHold hold;
    lock.unlock();  // Under the guard, so that no notification fits in between.
  }
  outcome = waiter.wait_in(waiters_, wait_node, guard, {{kWhat, this}});
  lock.lock();
  return to_status(outcome, kWhat);
}

[[gnu::noinline]] absl::Status ConditionVariable::wait(std::unique_lock<Mutex>& lock,
                                                       absl::FunctionRef<bool()> ready) {
  Waiter& waiter = Waiter::current_on_entry();
  waiter.spend_budget();
  absl::Status status = to_status(cancellation_point(waiter, lock), kWhat);
  while (status.ok() && !ready()) status = wait(lock);
  return status;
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
