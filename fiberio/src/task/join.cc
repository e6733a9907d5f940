// The handle's side of a fiber. FiberState explains who frees the record.

#include "task/join.h"

#include <fiberio/schedulers/detail/fatal.h>
#include <fiberio/task/detail/fiber_handle.h>

#include "base/words.h"
#include "task/run.h"
#include "wait/cancel_group.h"
#include "wait/thread_role.h"

namespace fiberio::detail {
namespace {

enum class LendTurn : bool { no, yes };

bool has_finished(const FiberState& fiber) {
  if (!fiber.is_finished.load(std::memory_order_acquire)) return false;
  tsan_acquire(&fiber.is_finished);
  return true;
}

[[gnu::always_inline]] inline Outcome wait_for_end(Waiter& caller, FiberState& fiber,
                                                   Interruptible interruptible, LendTurn lend) {
  if (&caller == &fiber) fatal("fiber " + in_quotes(fiber.name()) + " joins itself");
  const ParkOptions options = {Awaited::fiber("join", &fiber)};
  WaitNode wait_node(caller);
  SpinGuard guard(fiber.lock());
  if (fiber.is_finished.load(std::memory_order_relaxed)) return Outcome::ok;
  // The lock keeps the fiber from finishing, and so its runtime in being.
  const bool lends = lend == LendTurn::yes && !fiber.was_born_pinned && caller.is_fiber() &&
                     &caller.host().owner() == &fiber.host().owner();
  caller.open_wait(interruptible);
  fiber.joiners.push(wait_node);
  guard.unlock();
  const Outcome outcome = caller.end_park(
      jump(lends ? caller.begin_park_for(fiber, options) : caller.begin_park(options)), options);
  if (!wait_node.chosen) [[unlikely]] {
    guard.lock();
    fiber.joiners.leave(wait_node);
  }
  return outcome;
}

// If the caller is interrupted, this cancels the fiber and waits on.
[[gnu::noinline]] void join_unfinished(FiberState& fiber) {
  Waiter& caller = Waiter::current_on_entry();
  if (caller.interruption() == Outcome::ok &&
      wait_for_end(caller, fiber, Interruptible::yes, LendTurn::yes) == Outcome::ok) [[likely]] {
    return;
  }
  CancelGroup::cancel(fiber);
  join_uninterruptibly(fiber);
}

void check_for_joiners(const FiberState& fiber) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  if (fiber.joiners.in_use()) fatal("a Fiber is destroyed or detached while it has waiters");
}

}  // namespace

[[gnu::noinline]] void join_uninterruptibly(FiberState& fiber) {
  wait_for_end(Waiter::current_on_entry(), fiber, Interruptible::no, LendTurn::yes);
}

[[gnu::noinline]] void detach(FiberState& fiber) {
  if (has_finished(fiber)) {
    fiber.lock().wait_until_unlocked();
    check_for_joiners(fiber);
  } else {
    const SpinGuard guard(fiber.lock());
    check_for_joiners(fiber);
    if (!fiber.is_finished.load(std::memory_order_relaxed)) {
      fiber.is_detached.store(true, std::memory_order_release);
      return;
    }
  }
  if (fiber.exception) [[unlikely]] {
    discard_outcome(fiber);
  }
  // The result's destructor may wait, so the worker is looked up after it.
  std::destroy_at(std::exchange(fiber.task, nullptr));
  fiber.destroy(Worker::current());
}

// A joined handle keeps the record, so that cancel and wait may run alongside join.
bool FiberHandle::joinable() const { return fiber_ != nullptr && !fiber_->is_joined; }

Task& FiberHandle::join() {
  simulation_point();
  if (!joinable()) fatal("join on a Fiber that is empty, joined or detached");
  FiberState& fiber = *fiber_;
  if (!has_finished(fiber)) join_unfinished(fiber);
  fiber.is_joined = true;
  if (fiber.exception) [[unlikely]] {
    std::rethrow_exception(std::exchange(fiber.exception, nullptr));
  }
  return *fiber.task;
}

absl::Status FiberHandle::wait() {
  Waiter& caller = Waiter::current();
  Outcome outcome = caller.cancellation_point();
  if (fiber_ == nullptr) fatal("wait on a Fiber that is empty or detached");
  if (outcome == Outcome::ok) {
    outcome = wait_for_end(caller, *fiber_, Interruptible::yes, LendTurn::no);
  }
  return to_status(outcome, "wait for a fiber");
}

void FiberHandle::cancel() {
  const SimulationPoints points;
  if (fiber_ != nullptr) CancelGroup::cancel(*fiber_);
}

void FiberHandle::detach() {
  if (!joinable()) fatal("detach on a Fiber that is empty, joined or detached");
  detail::detach(*std::exchange(fiber_, nullptr));
}

void FiberHandle::release() noexcept {
  if (!fiber_->is_joined) [[unlikely]] {
    if (is_exiting_from_inside() || fiber_->process.is_inherited()) return;
    simulation_point(Point::signal);
    CancelGroup::cancel(*fiber_);
    join_uninterruptibly(*fiber_);
  }
  detail::detach(*fiber_);
}

}  // namespace fiberio::detail
