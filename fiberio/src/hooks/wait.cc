#include "hooks/wait.h"

#include <mutex>

#include <fiberio/runtime/pin.h>
#include <fiberio/sync/detail/plain_cases.h>

#include "io/edge_wait.h"

namespace fiberio::detail::hooks {

void Wait::EdgeCase::count_as_watcher(int change) const {
  WakeList chosen;
  const SpinGuard guard(ref_.context->lock());
  if (ref_.context->is_open(ref_.generation)) ref_.context->count_watcher(change, chosen);
}

bool Wait::EdgeCase::try_commit(WakeList& /*chosen*/) {
  return !ref_.context->is_open(ref_.generation) || ref_.context->edges(direction_) != edges_ ||
         error() != 0;
}

bool Wait::EdgeCase::get_ready_to_wait(Waiter& waiter) {
  const int failure = watch(*FiberState::of(waiter), ref_, direction_, wait_node_);
  // It was closed unseen, which the next attempt will report.
  if (failure == EBADF) {
    --edges_;
    return false;
  }
  // Such a file's readiness never changes, so there is nothing to hear of.
  pollable_ = failure != EPERM;
  refused_ = failure != 0 && pollable_;
  return !refused_;
}

Awaited Wait::EdgeCase::awaited() const { return awaited_on(ref_, direction_); }

int Wait::EdgeCase::error() const {
  if (refused_) return ENOMEM;
  return ref_.context->was_cancelled(ref_.generation, direction_, cancellations_) ? ECANCELED : 0;
}

void Wait::count_as_watcher(int change) {
  for (const EdgeCase& each : cases_) each.count_as_watcher(change);
  edge_triggered_ = change > 0;
}

int Wait::park(TimePoint until) {
  constexpr int kPatience = 2;
  if (!cases_.empty()) refuse_in_simulation("a hooked call that waits for a descriptor");
  const Pin pin;
  this_thread.calls_without_a_wait = 0;
  if (!edge_triggered_ && (wants_edges_ || fruitless_ >= kPatience)) count_as_watcher(1);
  ++fruitless_;
  if (cases_.size() != 1) return park_on_many(until);

  if (const int error = error_of(fiber_.cancellation_point())) return error;
  EdgeCase& only = cases_.front();
  SpinGuard guard(*only.lock());
  WakeList none;
  if (only.try_commit(none) || !only.get_ready_to_wait(fiber_)) return only.error();
  return park_on_one(until, guard);
}

void Wait::park_before_trying(TimePoint until) {
  if (fiber_.interruption() != Outcome::ok) return;
  const Pin pin;
  this_thread.calls_without_a_wait = 0;
  EdgeCase& only = cases_.front();
  SpinGuard guard(*only.lock());
  only.note_edges();
  WakeList none;
  if (only.try_commit(none) || only.is_edge_triggered()) return;
  if (only.get_ready_to_wait(fiber_) && only.is_pollable()) park_on_one(until, guard);
}

int Wait::park_on_one(TimePoint until, SpinGuard& guard) {
  EdgeCase& only = cases_.front();
  only.wait_node()->runnable = &fiber_;
  const Outcome outcome = fiber_.wait_in(*only.list(), *only.wait_node(), guard,
                                         {.awaited = only.awaited(), .until = until});
  return outcome == Outcome::ok ? only.error() : error_of(outcome);
}

int Wait::park_on_many(TimePoint until) {
  absl::InlinedVector<SelectCase*, 4> all;
  for (EdgeCase& each : cases_) all.push_back(&each);
  TimeCase end(until);
  if (until != TimePoint::max()) all.push_back(&end);

  const absl::StatusOr<std::size_t> first = run_select({all.data(), all.size()});
  if (!first.ok()) return error_of(first.status());
  if (*first == cases_.size()) return kElapsed;
  for (const EdgeCase& each : cases_) {
    if (const int error = each.error()) return error;
  }
  return 0;
}

}  // namespace fiberio::detail::hooks
