#include "hooks/fd/wait.h"

#include <algorithm>

#include <fiberio/io/detail/fd_case.h>
#include <fiberio/sync/detail/plain_cases.h>

#include "io/fd_operation.h"

namespace fiberio::detail::hooks {

void Wait::count_as_watcher(int change) {
  for (const FdWait& each : waits_) {
    WakeList chosen;
    const SpinGuard guard(each.ref.context->lock());
    if (each.ref.is_open()) each.ref.context->count_watcher(change, chosen);
  }
  is_watcher_ = change > 0;
}

IoResult Wait::park(TimePoint until) {
  // A consumer is often woken for nothing, to look for what another may have left.
  const int most_fruitless = !waits_.empty() && waits_.front().is_consumer ? 32 : 2;
  if (!waits_.empty()) refuse_in_simulation("a hooked call that waits for a descriptor");
  const Tie tie;
  this_thread.calls_without_a_wait = 0;
  const bool needs_edges = wants_edges_ || fruitless_wakeups_ >= most_fruitless;
  if (needs_edges && !is_watcher_) count_as_watcher(1);
  ++fruitless_wakeups_;

  IoResult result;
  if (waits_.size() == 1) {
    result = IoResult::of(fiber_.cancellation_point());
    if (result.ok()) result = park_on(fiber_, waits_.front(), until);
  }
  // Only a select can wait on a file that epoll refuses.
  if (waits_.size() != 1 || result.error == EPERM) result = park_on_all(until);

  if (result.outcome != Outcome::ok) return result;
  if (std::ranges::any_of(waits_, &FdWait::was_cancelled)) return IoResult::of(Outcome::cancelled);
  // Any other failure means that the kernel had no room for a registration.
  return result.ok() || result.error == EBADF ? IoResult() : IoResult::failure(ENOMEM);
}

void Wait::park_before_trying(TimePoint until) {
  if (fiber_.interruption() != Outcome::ok) return;
  const Tie tie;
  this_thread.calls_without_a_wait = 0;
  FdWait& only = waits_.front();
  // The edges are noted first. If the descriptor becomes edge-triggered after the check, its new
  // registration reports what is ready as a later edge.
  only.note_edges();
  SpinGuard guard(only.ref.context->lock());
  if (only.ref.context->is_edge_triggered()) return;
  guard.unlock();
  park_on(fiber_, only, until);
}

IoResult Wait::park_on_all(TimePoint until) {
  absl::InlinedVector<UnhandledFdCase, 4> cases(waits_.begin(), waits_.end());
  absl::InlinedVector<SelectCase*, 4> all;
  for (FdCase& each : cases) all.push_back(&each);
  TimeCase end(until);
  if (until != TimePoint::max()) all.push_back(&end);

  const absl::StatusOr<std::size_t> first = run_select({all.data(), all.size()});
  if (first.ok()) return IoResult::of(*first == cases.size() ? Outcome::elapsed : Outcome::ok);
  return {.error = errno_of(first.status()), .outcome = interruption_in(first.status())};
}

}  // namespace fiberio::detail::hooks
