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

bool has_finished(const FiberState& fiber) {
  if (!fiber.is_finished.load(std::memory_order_acquire)) return false;
  tsan_acquire(&fiber.is_finished);
  return true;
}

// The fiber cannot start before the caller lets it, so no lock is needed to become its lender.
[[gnu::always_inline]] inline Outcome lend_turn(Waiter& caller, FiberState& borrowed,
                                                Interruptible interruptible) {
  const ParkOptions options = {Awaited::fiber("join", &borrowed)};
  borrowed.lender = &caller;
  caller.open_wait(interruptible);
  const Outcome outcome =
      caller.end_park(jump(caller.begin_park_lending_to(borrowed, options)), options);
  if (outcome != Outcome::ok) [[unlikely]] {
    const SpinGuard guard(borrowed.lock());
    borrowed.lender = nullptr;
  }
  return outcome;
}

[[gnu::noinline]] Outcome wait_for_end(Waiter& caller, FiberState& fiber,
                                       Interruptible interruptible) {
  if (&caller == &fiber) fatal("fiber " + in_quotes(fiber.name()) + " joins itself");
  SpinGuard guard(fiber.lock());
  if (fiber.is_finished.load(std::memory_order_relaxed)) return Outcome::ok;
  WaitNode wait_node(caller);
  return caller.wait_in(fiber.joiners, wait_node, guard, {Awaited::fiber("join", &fiber)},
                        interruptible);
}

[[gnu::always_inline]] inline Outcome run_or_wait(Waiter& caller, FiberState& fiber,
                                                  Interruptible interruptible) {
  const bool may_borrow = !fiber.started() && !fiber.was_born_pinned && caller.is_fiber() &&
                          &caller.host().owner() == fiber.owner;
  return may_borrow && caller.host().borrow(fiber) ? lend_turn(caller, fiber, interruptible)
                                                   : wait_for_end(caller, fiber, interruptible);
}

[[gnu::always_inline]] inline Task& take_result(FiberState& fiber) {
  fiber.is_joined = true;
  if (fiber.exception) [[unlikely]] {
    std::rethrow_exception(std::exchange(fiber.exception, nullptr));
  }
  return *fiber.task;
}

// If the caller is interrupted, this cancels the fiber and waits on.
[[gnu::noinline]] Task& join_slow(FiberState* fiber) {
  Waiter& caller = Waiter::current_on_entry();
  simulation_point();
  if (fiber == nullptr || fiber->is_joined)
    fatal("join on a Fiber that is empty, joined or detached");
  if (!has_finished(*fiber) && (caller.interruption() != Outcome::ok ||
                                run_or_wait(caller, *fiber, Interruptible::yes) != Outcome::ok)) {
    CancelGroup::cancel(*fiber);
    join_uninterruptibly(*fiber);
  }
  return take_result(*fiber);
}

// It needs the lock, unless the fiber has finished and the lock is free.
bool has_joiners(const FiberState& fiber) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  return fiber.joiners.in_use();
}

void check_for_joiners(const FiberState& fiber) {
  if (has_joiners(fiber) || (fiber.lender != nullptr && !has_finished(fiber)))
    fatal("a Fiber is destroyed or detached while it has waiters");
}

[[gnu::noinline]] void cancel_and_detach(FiberState& fiber) noexcept {
  if (is_exiting_from_inside() || fiber.process.is_inherited()) return;
  simulation_point(Point::signal);
  CancelGroup::cancel(fiber);
  join_uninterruptibly(fiber);
  detach(fiber);
}

}  // namespace

[[gnu::noinline]] void join_uninterruptibly(FiberState& fiber) {
  run_or_wait(Waiter::current_on_entry(), fiber, Interruptible::no);
}

[[gnu::noinline]] void detach(FiberState& fiber) noexcept {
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
  discard_outcome(fiber);  // A destructor may wait, so the worker is looked up after it.
  fiber.destroy(Worker::current());
}

// A joined handle keeps the record, so that cancel and wait may run alongside join.
bool FiberHandle::joinable() const { return fiber_ != nullptr && !fiber_->is_joined; }

FiberId FiberHandle::id() const { return fiber_ != nullptr ? fiber_->id : FiberId(); }

Task& FiberHandle::join() {
  if (simulation != nullptr || reports_to_tsan() || !joinable() || !has_finished(*fiber_) ||
      fiber_->exception) {
    return join_slow(fiber_);
  }
  return take_result(*fiber_);
}

absl::Status FiberHandle::wait() {
  Waiter& caller = Waiter::current();
  Outcome outcome = caller.cancellation_point();
  if (fiber_ == nullptr) fatal("wait on a Fiber that is empty or detached");
  if (outcome == Outcome::ok) {
    outcome = wait_for_end(caller, *fiber_, Interruptible::yes);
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

// Usually the fiber has been joined, and its result needs no destroying.
[[gnu::noinline]] void FiberHandle::release() noexcept {
  FiberState& fiber = *fiber_;
  if (!fiber.is_joined) return cancel_and_detach(fiber);
  if (reports_to_tsan() || fiber.lock().is_locked() || has_joiners(fiber) ||
      fiber.task->result_has_destructor) {
    return detail::detach(fiber);
  }
  fiber.destroy(Worker::current_on_entry());
}

}  // namespace fiberio::detail
