// How a waiter learns that it has been interrupted, and how others tell it.

#include <algorithm>
#include <ctime>

#include <fiberio/runtime/this_fiber.h>

#include "task/scope_state.h"
#include "wait/waiter.h"

namespace fiberio::detail {
namespace {

// The coarse clock costs a fifth of the exact one, and trails it by a scheduler tick or two.
bool is_far_off(TimePoint deadline) {
  constexpr std::chrono::milliseconds kFar{250};
  timespec coarse = {};
  if (simulation != nullptr || clock_gettime(CLOCK_MONOTONIC_COARSE, &coarse) != 0) return false;
  const auto elapsed =
      std::chrono::seconds(coarse.tv_sec) + std::chrono::nanoseconds(coarse.tv_nsec);
  return deadline > TimePoint(elapsed + kFar);
}

}  // namespace

Waiter::Limits Waiter::read_limits(const Limit& innermost) {
  Limits limits;
  for (const Limit* limit = &innermost; limit != nullptr; limit = limit->outer) {
    limits.cancelled |= limit->cancelled.load();
    limits.deadline = std::min(limits.deadline, limit->deadline.load());
  }
  return limits;
}

Outcome Waiter::interruption_from(const Limit& innermost) {
  const auto [cancelled, deadline] = read_limits(innermost);
  if (!cancelled) {
    if (deadline == TimePoint::max() || is_far_off(deadline)) return Outcome::ok;
    // It has passed only if it still stands after the clock was read; it may have been reset.
    const TimePoint time = now();
    if (time < deadline || time < read_limits(innermost).deadline) return Outcome::ok;
  }
  saw_interruption_ = true;
  return cancelled ? Outcome::cancelled : Outcome::deadline_exceeded;
}

Outcome Waiter::admit_under_limits() {
  const Outcome outcome = interruption_from(*innermost_);
  // A loop that ignores the failure must not keep the worker.
  if (outcome != Outcome::ok) this_fiber::yield();
  return outcome;
}

bool Waiter::explains(const absl::Status& status) {
  return is_interruption(status) && (saw_interruption_ || interruption() != Outcome::ok);
}

void Waiter::cancel() {
  const SpinGuard guard(lock_);
  if (!own_limit_.cancelled.exchange(true)) cancel_waits(own_limit_.shields, nullptr);
}

void Waiter::cancel_waits(WaitWord::Shields shields, const ScopeState* end) {
  const auto cancel_wait = [](Waiter& waiter, WaitWord::Shields level) {
    if (waiter.wait_word().cancel(level)) WaitNode(waiter).wake();
  };
  cancel_wait(*this, shields);
  ScopeState::for_each_descendant(innermost_scope, end, shields,
                                  [&](Waiter& child) { cancel_wait(child, 0); });
}

// A needless nudge is harmless, so this does not work out which of them the deadline binds.
void Waiter::nudge() {
  const auto nudge_wait = [](Waiter& waiter) {
    if (!waiter.wait_word().nudge()) return;
    RunnableAccess::schedule(waiter, {.reason = Wakeup::Reason::timer});
  };
  const SpinGuard guard(lock_);
  nudge_wait(*this);
  ScopeState::for_each_descendant(innermost_scope, nullptr, WaitWord::kUninterruptible, nudge_wait);
}

}  // namespace fiberio::detail
