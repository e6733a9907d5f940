#include <fiberio/sync/event.h>

#include "wait/thread_role.h"
#include "wait/waiter.h"

namespace fiberio {
namespace {

constexpr const char* kWaitForEvent = "wait for an Event";

}  // namespace

Event::~Event() {
  const detail::SpinGuard guard(lock_);
  if (waiters_.in_use()) detail::destroyed_with_waiters("an Event");
}

void Event::set() {
  const detail::SimulationPoints points;
  detail::WakeList chosen;
  const detail::SpinGuard guard(lock_);
  set_ = true;
  waiters_.choose_all(chosen);
}

void Event::reset() {
  const detail::SimulationPoints points;
  const detail::SpinGuard guard(lock_);
  set_ = false;
}

bool Event::is_set() const {
  detail::simulation_point();
  const detail::SpinGuard guard(lock_);
  return set_;
}

absl::Status Event::wait() {
  return detail::wait_unless(kWaitForEvent, lock_, waiters_,
                             [this]() ABSL_NO_THREAD_SAFETY_ANALYSIS { return set_; });
}

void detail::wait_uninterruptibly(Event& event) {
  Waiter& waiter = Waiter::current();
  SpinGuard guard(event.lock_);
  WaitNode wait_node(waiter);
  if (event.set_) return;
  waiter.wait_in(event.waiters_, wait_node, guard, {{kWaitForEvent, &event.lock_}},
                 Interruptible::no);
}

}  // namespace fiberio
