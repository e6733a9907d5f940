// The part of a worker that runs on fibers' stacks: the path from one fiber to the next.

#include <utility>

#include <fiberio/runtime/this_fiber.h>

#include "context/switch.h"
#include "runtime/runtime_state.h"
#include "wait/thread_waiter.h"
#include "worker/worker.h"

namespace fiberio::detail {

inline bool Worker::loop_is_due() {
  if (pacer_.is_due()) [[unlikely]] {
    poll_is_due_ = true;
    return true;
  }
  return is_recalled();
}

[[gnu::noinline]] void Worker::take_care(FiberState* next) {
  const auto has = [all = cares()](Care care) { return (all & static_cast<int>(care)) != 0; };
  if (next != nullptr && has(Care::inspected)) const SpinGuard pass_through(next->lock());
  if (has(Care::observed)) runtime_.observer()->on_switch(*this, next);
}

// Takes the fiber's continuation. Null if it is new, or has not yet left the worker that it ran on.
inline Continuation Worker::seize(FiberState& fiber) {
  Continuation continuation = fiber.continuation_.load(std::memory_order_acquire);
  if (continuation != nullptr) [[likely]] {
    fiber.continuation_.store(nullptr, std::memory_order_relaxed);
  }
  return continuation;
}

// Makes the fiber the running one, given what seize returned. Null if it cannot run yet.
[[gnu::always_inline]] inline Continuation Worker::claim(FiberState& fiber,
                                                         Continuation continuation) {
  if (continuation == nullptr && fiber.started()) return nullptr;
  if (cares() != 0) [[unlikely]] {
    take_care(&fiber);
  }
  if (fiber.host_ != this) {
    tsan_acquire(&fiber.continuation_);
    adopt(fiber);
    fiber.host_ = this;
  }
  if (continuation == nullptr) {
    fiber.stack_ = stacks_.take(fiber.stacks_);
    continuation = make_continuation<fiber_main>(fiber.stack_);
  }
  running_ = &fiber;
  return continuation;
}

[[gnu::always_inline]] inline Continuation Worker::claim_or_loop(FiberState* next,
                                                                 Continuation seized) {
  if (next != nullptr) [[likely]] {
    if (Continuation continuation = claim(*next, seized)) [[likely]] {
      return continuation;
    }
    held_ = next;
  }
  if (cares() != 0) [[unlikely]] {
    take_care(nullptr);
  }
  running_ = nullptr;
  return loop_;
}

// The first thing that the resumed side does: it sees to the side that was left.
inline void Worker::arrive(Arrival arrival) {
  auto& host = *static_cast<Worker*>(arrival.data);
  if (FiberState* left = std::exchange(host.leaving_, nullptr)) [[likely]] {
    delay_point();
    left->continuation_.store(arrival.from, std::memory_order_release);
  } else {
    host.arrive_from_other_than_fiber(arrival.from);
  }
}

// For every path that a sanitizer can take.
inline void Worker::arrive_with_care(Arrival arrival) {
  if (FiberState* left = static_cast<Worker*>(arrival.data)->leaving_) {
    tsan_release(&left->continuation_);
  }
  arrive(arrival);
}

[[gnu::noinline]] void Worker::arrive_from_other_than_fiber(Continuation from) {
  if (spent_stack_.slab == nullptr) {
    loop_ = from;
  } else {
    stacks_.give_back(std::exchange(spent_stack_, {}));
  }
}

// Leaves the running fiber for `next`, or for the loop if that is null. The usual case keeps
// nothing across the jump, so it saves no registers besides those that the jump does.
[[gnu::noinline]] void Worker::switch_to(Runnable* next) {
  auto* fiber = static_cast<FiberState*>(next);
  Continuation target = fiber != nullptr ? seize(*fiber) : nullptr;
  if (target == nullptr || fiber->worker() != index() || cares() != 0 ||
      ExceptionState::any_in(exceptions_)) [[unlikely]] {
    switch_with_care(fiber, target);
    return;
  }
  leaving_ = std::exchange(running_, fiber);
  arrive(bare_jump(target, this));
}

[[gnu::noinline]] void Worker::switch_with_care(FiberState* next, Continuation seized) {
  if (next == running_) return;
  leaving_ = running_;
  Continuation target = claim_or_loop(next, seized);
  const ExceptionState exceptions = ExceptionState::take_from(exceptions_);
  const Arrival arrival = jump(target, this);
  arrive_with_care(arrival);
  exceptions.restore_to(static_cast<Worker*>(arrival.data)->exceptions_);
}

void Worker::yield() {
  if (pacer_.tick() && !is_recalled()) [[likely]] {
    if (Runnable* next = rotate(*running_)) [[likely]] {
      switch_to(next);
      return;
    }
  }
  yield_the_long_way();
}

[[gnu::noinline]] void Worker::yield_the_long_way() {
  simulation_point(Point::yield);
  Runnable* next = nullptr;
  if (is_recalled()) {
    dispatch(*running_, {.reason = Wakeup::Reason::yield});
  } else if (pacer_.is_due_after_tick()) {
    poll_is_due_ = true;
    held_ = requeue(*running_);
  } else {
    next = requeue(*running_);
  }
  switch_to(next);
}

void Worker::yield_after_long_turn() {
  pacer_.hurry();
  yield();
}

inline void Worker::switch_out(FiberState* joined) {
  if (joined != nullptr) return switch_out_joining(*joined);
  switch_to(loop_is_due() ? nullptr : next());
}

[[gnu::noinline]] void Waiter::switch_out(FiberState* joined) {
  static_cast<FiberState*>(this)->host().switch_out(joined);
}

// A joiner lends its turn to a fiber that has not started, and gets it back, which keeps fork-join
// trees depth-first and so small. Such a run goes on through polls until the pacer ends it.
inline bool Worker::may_lend_turn() {
  return !is_recalled() && (!poll_is_due_ || pacer_.may_prolong_turn());
}

[[gnu::noinline]] void Worker::switch_out_joining(FiberState& joined) {
  const bool to_loop = loop_is_due();
  if ((to_loop && !may_lend_turn()) || !withdraw(joined)) {
    return switch_to(to_loop ? nullptr : next());
  }
  joined.lender_ = running_;
  if (to_loop) held_ = &joined;
  switch_to(to_loop ? nullptr : &joined);
}

void Worker::resume(Runnable& next) {
  auto& fiber = static_cast<FiberState&>(next);
  Continuation target = nullptr;
  for (Backoff backoff; (target = claim(fiber, seize(fiber))) == nullptr;) backoff.pause();
  const ExceptionState exceptions = ExceptionState::take_from(exceptions_);
  arrive_with_care(jump(target, this));
  exceptions.restore_to(exceptions_);
  runtime_.registry().end_lingering(index());
}

// A new fiber that follows a finished one takes over its stack, and needs no switch.
Departure Worker::fiber_main(Arrival arrival) {
  auto* host = static_cast<Worker*>(arrival.data);
  FiberState* fiber = host->running_;
  arrive_with_care(arrival);
  const Stack stack = fiber->stack_;
  do {
    host->float_mode_.apply();
    WakeList joiners;
    const FiberState* lender = fiber->run(joiners);
    host = current();
    fiber = static_cast<FiberState*>(host->find_successor(joiners, lender));
  } while (fiber != nullptr && host->start_in_place(*fiber, stack));

  Continuation target = host->claim_or_loop(fiber, fiber != nullptr ? seize(*fiber) : nullptr);
  host->spent_stack_ = stack;
  return {.to = target, .data = host};
}

inline bool Worker::start_in_place(FiberState& fiber, Stack stack) {
  if (fiber.started() || cares() != 0 || !stacks_.pass_on(stack, fiber.stacks_)) return false;
  adopt(fiber);
  fiber.host_ = this;
  fiber.stack_ = stack;
  running_ = &fiber;
  return true;
}

[[gnu::always_inline]] inline Runnable* Worker::find_successor(WakeList& joiners,
                                                               const FiberState* lender) {
  count_arrival(-1);
  const bool to_loop = loop_is_due();

  Runnable* successor = nullptr;
  while (const WaitNode* joiner = joiners.take()) {
    Runnable& runnable = *joiner->runnable;
    if (!RunnableAccess::wait_word(runnable).deliver()) continue;
    if (&runnable == lender && lender->host_ == this && (!to_loop || may_lend_turn())) {
      successor = &runnable;
    } else {
      RunnableAccess::schedule(runnable, {});
    }
  }
  if (to_loop) [[unlikely]] {
    held_ = std::exchange(successor, nullptr);
  } else if (successor == nullptr) {
    successor = next();
  }
  return successor;
}

}  // namespace fiberio::detail

// Here, so that Worker::yield is inlined in it.
[[gnu::noinline, gnu::flatten]] void fiberio::this_fiber::yield() {
  if (auto* worker = static_cast<detail::Worker*>(detail::WorkerSlot::current_on_entry()))
      [[likely]] {
    worker->yield();
  } else {
    detail::ThreadWaiter::yield();
  }
}
