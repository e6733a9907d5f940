#include "wait/waiter.h"

#include <algorithm>

#include "task/fiber_state.h"
#include "wait/thread_waiter.h"
#include "worker/worker.h"

namespace fiberio::detail {

[[gnu::noinline]] Waiter& Waiter::current() {
  asm volatile("");  // Or calls could be merged.
  return current_on_entry();
}

Waiter& Waiter::of_this_thread() { return ThreadWaiter::current(); }

std::uint16_t Waiter::next_serial() {
  static constinit std::atomic<unsigned> count = 0;
  return static_cast<std::uint16_t>((count.fetch_add(1, std::memory_order_relaxed) % UINT16_MAX) +
                                    1);
}

void Waiter::renew_budget() {
  budget_ = kBudget;
  if (simulation != nullptr) return;  // It alone decides when to switch.
  if (FiberState* fiber = as_fiber()) {
    fiber->host().yield_after_long_turn();
  } else {
    static_cast<ThreadWaiter*>(this)->drive_once();
  }
}

inline Waiter::Review Waiter::review(TimePoint until, bool woken) const {
  // Before the first suspension, a deadline that has passed is left to its alarm.
  const TimePoint time = woken ? now() : TimePoint::min();
  const Limits limits =
      interruptible_ && may_be_interrupted() ? read_limits(*innermost_) : Limits();
  const TimePoint alarm = std::min(limits.deadline, until);
  if (limits.cancelled) return {.outcome = Outcome::cancelled, .alarm = alarm};
  if (!woken || time < alarm) return {.outcome = Outcome::ok, .alarm = alarm};
  return {.outcome = alarm == until ? Outcome::elapsed : Outcome::deadline_exceeded,
          .alarm = alarm};
}

inline void Waiter::set_alarm(TimePoint alarm) {
  std::optional<WaitAlarm>& timer = as_fiber()->alarm();
  has_alarm_ = alarm != TimePoint::max();
  if (!has_alarm_) {
    if (timer) timer->clear();  // It would wake an idle runtime.
  } else {
    if (!timer) timer.emplace(*this);
    timer->fire_by(alarm, as_fiber()->host().timers());
  }
}

bool Waiter::prepare_to_park(TimePoint until) {
  if (!is_fiber()) return false;
  const auto [outcome, alarm] = review(until, false);
  if (outcome == Outcome::ok) set_alarm(alarm);
  return outcome == Outcome::ok;
}

inline void Waiter::suspend(TimePoint alarm, const ParkOptions& options) {
  parked_ = &options;
  if (!is_fiber()) {
    static_cast<ThreadWaiter*>(this)->block(alarm, options.polled);
  } else {
    set_alarm(alarm);
    switch_out(options.joined);
  }
  parked_ = nullptr;
}

Outcome Waiter::park_with_care(const ParkOptions& options, bool woken) {
  for (;; woken = true) {
    const WaitWord::State state = woken ? wait_word().resume() : WaitWord::State::open;
    if (state == WaitWord::State::claimed) return Outcome::ok;
    if (state == WaitWord::State::cancelled) return note_cancellation();
    if (state == WaitWord::State::awaiting_delivery) [[unlikely]] {
      suspend(TimePoint::max(), options);
      continue;
    }
    const auto [outcome, alarm] = review(options.until, woken);
    if (outcome != Outcome::ok && wait_word().abandon()) {
      saw_interruption_ |= is_interruption(outcome);
      return outcome;
    }
    suspend(alarm, options);
  }
}

}  // namespace fiberio::detail
