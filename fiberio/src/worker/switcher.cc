#include "worker/switcher.h"

#include "base/simulation.h"

namespace fiberio::detail {

Switcher::Switcher(Dispatcher& dispatcher, bool has_peers, bool borrowed, EntryPoint entry)
    : WorkerSlot(dispatcher, has_peers, borrowed), entry_(entry) {
  set_slow_path(sanitized, has_sanitizer());
}

void Switcher::bind_to_thread() {
  exceptions_ = ExceptionState::of_this_thread();
  FloatMode().apply();
}

void Switcher::resume(Runnable& next) {
  auto& fiber = static_cast<Context&>(next);
  Continuation target = nullptr;
  for (Backoff backoff; (target = claim(fiber, fiber.seize())) == nullptr;) backoff.pause();
  leaving_ = &loop_;
  switch_announced(target);
}

Departure Switcher::yield_slow() {
  simulation_point(Point::yield);
  Runnable* successor = nullptr;
  if (is_recalled()) {
    dispatch(*running_, {.reason = Wakeup::Reason::yield});
  } else if (pacer_.is_due_after_tick()) {
    held_ = requeue(*running_);
  } else {
    successor = requeue(*running_);
  }
  return switch_to(successor);
}

// For a successor that is new, is the loop or comes from another worker, and for any flag.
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
  const ExceptionState exceptions = ExceptionState::take_from(exceptions_);
  const Arrival arrival = announced_jump({.to = target, .data = this});
  announced_arrival(arrival);
  exceptions.restore_to(static_cast<Switcher*>(arrival.data)->exceptions_);
}

[[gnu::noinline]] void Switcher::report_switch(Context* successor) {
  const std::uint8_t reasons = slow_path();
  if (successor != nullptr && (reasons & inspected) != 0) {
    const SpinGuard pass_through(successor->lock());
  }
  if ((reasons & traced) != 0) {
    dispatcher().tell_observers(&Observer::on_switch, index(), successor);
  }
}

}  // namespace fiberio::detail
