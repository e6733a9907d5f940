#include <fiberio/schedulers/detail/fatal.h>
#include <fiberio/task/detail/fiber_handle.h>

#include "task/fiber_state.h"
#include "wait/thread_role.h"

namespace fiberio::detail {

// A joined handle keeps the record, so that cancel and wait may run alongside join.
bool FiberHandle::joinable() const { return fiber_ != nullptr && !fiber_->is_joined(); }

Task& FiberHandle::join() {
  simulation_point();
  if (!joinable()) fatal("join on a Fiber that is empty, joined or detached");
  fiber_->finish_for_owner();
  return fiber_->take_result();
}

absl::Status FiberHandle::wait() {
  Outcome outcome = Waiter::current().cancellation_point();
  if (fiber_ == nullptr) fatal("wait on a Fiber that is empty or detached");
  if (outcome == Outcome::ok) outcome = fiber_->wait_until_finished(Interruptible::yes, false);
  return to_status(outcome, "wait for a fiber");
}

void FiberHandle::cancel() {
  const SimulationPoints points;
  if (fiber_ != nullptr) fiber_->cancel();
}

void FiberHandle::detach() {
  if (!joinable()) fatal("detach on a Fiber that is empty, joined or detached");
  std::exchange(fiber_, nullptr)->detach();
}

void FiberHandle::release() noexcept {
  if (!fiber_->is_joined()) {
    if (is_exiting_from_inside() || fiber_->is_inherited()) return;
    simulation_point(Point::signal);
    fiber_->cancel();
    fiber_->wait_until_finished(Interruptible::no, true);
  }
  fiber_->detach();
}

}  // namespace fiberio::detail
