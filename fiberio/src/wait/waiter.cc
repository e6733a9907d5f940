#include "wait/waiter.h"

#include <algorithm>
#include <array>
#include <new>
#include <utility>

#include <absl/cleanup/cleanup.h>

#include "base/clock.h"
#include "context/trim.h"

namespace fiberio::detail {
namespace {

// Never destroyed: it owns nothing, and destructors of statics and thread_locals may still wait.
using Storage = std::array<std::byte, sizeof(ThreadWaiter)>;
alignas(ThreadWaiter) constinit thread_local Storage storage = {};
[[gnu::tls_model("initial-exec")]] constinit thread_local ThreadWaiter* this_threads = nullptr;

Outcome outcome_of(Verdict verdict) {
  if (verdict == Verdict::none) return Outcome::ok;
  return verdict == Verdict::cancelled ? Outcome::cancelled : Outcome::deadline_exceeded;
}

// It has passed only if it still stands after the clock was read, since it may have been reset.
[[gnu::always_inline]] inline bool has_expired(const Deadline& deadline) {
  for (TimePoint time = deadline.earliest(); has_passed(time);) {
    const TimePoint passed = std::exchange(time, deadline.earliest());
    if (time <= passed) return true;
  }
  return false;
}

}  // namespace

ThreadWaiter::ThreadWaiter()
    : Waiter([](Wakeable& self) { static_cast<ThreadWaiter&>(self).parker.unblock(); }) {}

[[gnu::noinline]] ThreadWaiter& ThreadWaiter::current() {
  if (this_threads == nullptr) this_threads = new (storage.data()) ThreadWaiter;
  return *this_threads;
}

const ThreadWaiter* ThreadWaiter::current_if_any() { return this_threads; }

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

void Waiter::expect_locals() {
  if (is_fiber()) return;
  thread_local const absl::Cleanup at_exit = [] { ThreadWaiter::current().destroy_locals(); };
}

// A destructor may make more of any kind.
void Waiter::destroy_locals_slow() {
  is_destroying_locals = true;
  while (locals != nullptr || inheritance.owns_values() || listeners_ != nullptr) {
    if (locals != nullptr) {
      locals->destroy(locals);
    } else if (inheritance.owns_values()) {
      // A simulated host's fiber stays on that host to its very end.
      SimulatedProcess* process =
          simulation != nullptr && is_fiber() ? &simulation->process() : nullptr;
      const Inheritance dropped = std::exchange(inheritance, {});
      if (process != nullptr) process->take_in(*this);
    } else {
      end_innermost_listener();
    }
  }
}

void Waiter::add_listener(std::shared_ptr<InterruptionListener> listener) {
  expect_locals();
  const SpinGuard guard(lock_);
  listener->outer = std::move(listeners_);
  listeners_ = std::move(listener);
}

void Waiter::end_innermost_listener() {
  SpinGuard guard(lock_);
  const std::shared_ptr<InterruptionListener> ended = std::move(listeners_);
  listeners_ = std::move(ended->outer);
  guard.unlock();
  ended->end();
}

void Waiter::renew_budget() {
  budget_ = kBudget;
  if (simulation != nullptr) return;  // It alone decides when to switch.
  if (!is_fiber()) return static_cast<ThreadWaiter*>(this)->parker.drive_once();
  yield_after_long_turn();
}

Outcome interruption_of(const CancelState& state) {
  const Outcome outcome = outcome_of(state.verdict->load());
  if (outcome == Outcome::ok && state.deadline != nullptr && has_expired(*state.deadline)) {
    return Outcome::deadline_exceeded;
  }
  return outcome;
}

[[gnu::flatten]] Outcome Waiter::interruption_under(const CancelState& state) {
  const Outcome outcome = interruption_of(state);
  saw_interruption_ |= outcome != Outcome::ok;
  return outcome;
}

[[gnu::flatten]] Outcome Waiter::cancellation_point_slow() {
  const Outcome outcome = interruption_under(cancel_state());
  if (outcome != Outcome::ok) yield();  // A loop that ignores the failure must not keep the worker.
  return outcome;
}

TimePoint Waiter::effective_deadline() const {
  const TimePoint time = deadline();
  return cancel_state().verdict->load() == Verdict::expired ? std::min(time, now()) : time;
}

bool Waiter::explains(const absl::Status& status) {
  return is_interruption(status) && (saw_interruption_ || interruption() != Outcome::ok);
}

[[gnu::noinline]] Departure Waiter::call_begin_park(const ParkOptions& options) {
  return begin_park(options);
}

[[gnu::noinline]] Outcome Waiter::call_end_park(Arrival arrival, const ParkOptions& options) {
  return end_park(arrival, options);
}

[[gnu::always_inline]] inline Waiter::Review Waiter::review(TimePoint until, bool woken) const {
  // Before the first suspension, a deadline that has passed is left to its alarm.
  const TimePoint time = woken ? now() : TimePoint::min();
  Review result = {.outcome = Outcome::ok, .alarm_time = until};
  if (is_interruptible_) {
    const CancelState state = cancel_state();
    result.outcome = outcome_of(state.verdict->load());
    if (state.deadline != nullptr) result.alarm_time = std::min(until, state.deadline->earliest());
  }
  if (result.outcome == Outcome::ok && woken && time >= result.alarm_time) {
    result.outcome = result.alarm_time == until ? Outcome::elapsed : Outcome::deadline_exceeded;
  }
  return result;
}

[[gnu::always_inline]] inline void Waiter::set_alarm(TimePoint time) {
  has_alarm_ = time != TimePoint::max();
  if (!has_alarm_) {
    if (*alarm) (*alarm)->clear();  // It would wake an idle runtime.
  } else {
    if (!*alarm) alarm->emplace(*this);
    (*alarm)->fire_by(time, host().timers());
  }
}

// False for a thread, or if the wait is to end at once.
[[gnu::noinline]] bool Waiter::prepare_to_suspend_slow(TimePoint until) {
  if (!is_fiber()) return false;
  const auto [outcome, alarm_time] = review(until, false);
  if (outcome == Outcome::ok) set_alarm(alarm_time);
  return outcome == Outcome::ok;
}

inline void Waiter::suspend(TimePoint alarm_time, const ParkOptions& options) {
  parked_ = &options;
  if (is_fiber()) {
    set_alarm(alarm_time);
    const TimePoint since = suspended_at;  // It is the same wait.
    const Departure departure = host().suspend();
    suspended_at = since;
    Switcher::arrive(jump(departure));
  } else {
    static_cast<ThreadWaiter*>(this)->parker.block(alarm_time, options.polled);
  }
  parked_ = nullptr;
}

[[gnu::noinline]] Outcome Waiter::park_slow(const ParkOptions& options, bool woken) {
  for (;; woken = true) {
    const WaitWord::State state = woken ? wait_word().resume() : WaitWord::State::open;
    if (state == WaitWord::State::claimed) return Outcome::ok;
    if (state == WaitWord::State::cancelled) return note_cancellation();
    if (state == WaitWord::State::awaiting_delivery) [[unlikely]] {
      suspend(TimePoint::max(), options);
      continue;
    }
    if (should_trim) [[unlikely]] {
      should_trim = false;
      trim_own_stack(stack);
    }
    const auto [outcome, alarm_time] = review(options.until, woken);
    if (outcome != Outcome::ok && wait_word().abandon()) {
      saw_interruption_ |= is_interruption(outcome);
      return outcome;
    }
    suspend(alarm_time, options);
  }
}

[[gnu::noinline]] void Waiter::yield() {
  if (is_fiber()) return Switcher::arrive(jump(host().yield()));
  static_cast<ThreadWaiter*>(this)->parker.yield();
}

}  // namespace fiberio::detail
