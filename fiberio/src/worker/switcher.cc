#include "worker/switcher.h"

#include "base/simulation.h"

namespace fiberio::detail {

Switcher::Switcher(Dispatcher& dispatcher, bool has_peers, bool borrowed, bool is_monitored,
                   EntryPoint entry)
    : WorkerSlot(dispatcher, has_peers, borrowed), pacer_(is_monitored), entry_(entry) {
  set_slow_path(sanitized, has_sanitizer());
}

void Switcher::bind_to_thread() {
  exceptions_ = ExceptionState::of_this_thread();
  FloatMode().apply();
}

[[gnu::always_inline]] inline Continuation Switcher::start(Context& fiber) {
  adopt(fiber, WorkerStatus::unstarted);
  has_stack_activity_ = true;
  fiber.stack = fiber.stack_class->cache(index()).take();
  if (fiber.stack.leftover == nullptr) [[unlikely]] {
    return entry_.on(fiber.stack);
  }
  return static_cast<Placeholder*>(fiber.stack.leftover)->continuation();
}

Continuation Switcher::claim(Context& fiber, Continuation seized) {
  if (seized == nullptr && fiber.started()) return nullptr;
  if (slow_path_after_seize() != 0) report_switch(&fiber);
  if (seized == nullptr) {
    seized = start(fiber);
  } else if (fiber.home() != this) {
    tsan_acquire(&fiber);
    adopt(fiber, WorkerStatus::started);
  }
  running_ = &fiber;
  return seized;
}

Continuation Switcher::claim_or_loop(Context* fiber, Continuation seized) {
  if (fiber != nullptr) {
    if (Continuation target = claim(*fiber, seized)) return target;
    held_ = fiber;
  }
  if (slow_path() != 0) report_switch(nullptr);
  running_ = nullptr;
  return loop_.seize();
}

void Switcher::resume(Runnable& next) {
  auto& fiber = static_cast<Context&>(next);
  Continuation target = nullptr;
  for (Backoff backoff; (target = claim(fiber, fiber.seize())) == nullptr;) backoff.pause();
  leaving_ = &loop_;
  if ((slow_path() & timed) != 0) turn_.end = now();
  switch_announced(target);
}

Departure Switcher::yield_slow() {
  simulation_point(Point::yield);
  end_turn();
  Runnable* successor = nullptr;
  if (is_recalled()) {
    dispatch(*running_, {.reason = Wakeup::Reason::yield});
  } else if (pacer_.is_due_after_tick()) {
    yielder_ = running_;
  } else {
    successor = requeue(*running_);
  }
  return switch_to(successor);
}

Runnable* Switcher::next_unless_loop_is_due() {
  end_turn();
  return loop_is_due() ? nullptr : next();
}

Departure Switcher::lend_slow(Context& borrowed) {
  end_turn();
  const bool to_loop = loop_is_due();
  running_->suspended_at = pacer_.last_reading();
  if (!to_loop) return switch_to_new(borrowed);
  if (may_lend_turn()) {
    held_ = &borrowed;
  } else {
    put_back(borrowed);
  }
  return switch_slow(nullptr, nullptr);
}

Runnable* Switcher::find_successor_slow(Context* lender, bool is_plain) {
  end_turn();
  const bool to_loop = !is_plain && loop_is_due();
  if (lender != nullptr && lender->home() == this && (!to_loop || may_lend_turn())) {
    status().count(WorkerStatus::waiting, -1, true);
    if (!to_loop) return lender;
    held_ = lender;
  } else if (lender != nullptr) {
    lender->schedule({});
  }
  return to_loop ? nullptr : next();
}

// The successor gets its stack first, since this one is in use until the jump.
Departure Switcher::leave_finished_slow(Context* successor, Continuation seized, StackCache& cache,
                                        const Stack& stack) {
  Continuation target = claim_or_loop(successor, seized);
  cache.give_back(stack);
  return {.to = target, .data = this};
}

[[gnu::noinline]] Departure Switcher::switch_to_new(Context& fiber) {
  if (slow_path() != 0 || ExceptionState::any_in(exceptions_)) [[unlikely]] {
    return switch_slow(&fiber, nullptr);
  }
  Continuation target = start(fiber);
  leaving_ = running_;
  running_ = &fiber;
  return {.to = target, .data = this};
}

// For a successor that is the loop or comes from another worker, and for any flag.
[[gnu::noinline]] Departure Switcher::switch_slow(Context* successor, Continuation seized) {
  if (successor == running_) return {};
  leaving_ = running_;
  Continuation target = claim_or_loop(successor, seized);
  if ((slow_path() & sanitized) == 0 && !ExceptionState::any_in(exceptions_)) [[likely]] {
    return {.to = target, .data = this};
  }
  switch_announced(target);
  return {};
}

// A whole switch, which takes the exceptions in flight along and tells any sanitizer.
[[gnu::noinline]] void Switcher::switch_announced(Continuation target) {
  ExceptionState exceptions;
  exceptions.swap_with(exceptions_);
  const Arrival arrival = announced_jump({.to = target, .data = this});
  announced_arrival(arrival);
  exceptions.swap_with(static_cast<Switcher*>(arrival.data)->exceptions_);
}

inline void Switcher::end_turn() {
  if ((slow_path() & timed) == 0) return;
  const TimePoint time = now();
  turn_.fiber = running_;
  turn_.length = time - std::exchange(turn_.end, time);
  dispatcher().policy().on_turn_end(turn_, index());
  if (running_ != nullptr) begin_turn(*running_);  // It may go on with no switch.
}

[[gnu::noinline]] void Switcher::report_switch(Context* successor) {
  const std::uint8_t reasons = slow_path();
  if (successor != nullptr && (reasons & inspected) != 0) {
    const SpinGuard pass_through(successor->lock());
  }
  if (successor != nullptr && (reasons & timed) != 0) begin_turn(*successor);
  if ((reasons & traced) != 0) {
    dispatcher().tell_observers(&Observer::on_switch, index(), successor);
  }
}

}  // namespace fiberio::detail
