#include "hooks/fd/wait.h"

#include <algorithm>

#include <fiberio/io/detail/fd_case.h>
#include <fiberio/sync/detail/plain_cases.h>

#include "io/fd_operation.h"
#include "io/fd_state.h"

namespace fiberio::detail::hooks {

// A hang-up may be old news, which only a renewal reports again.
bool Wait::will_trust(FdRef ref) const {
  return !has_parked_ && FdState::of(ref).guesses.last_wait_was_short &&
         !ref.context->has_seen_more_than_data();
}

[[gnu::flatten]] IoResult Wait::park(TimePoint until, TimePoint present) {
  if (!waits_.empty()) refuse_in_simulation("a hooked call that waits for a descriptor");
  bool is_on_trust = false;
  for (FdWait& each : waits_) {
    if (each.registering == Registering::trust) each.registering = Registering::renew;
    if (each.registering != Registering::renew || !will_trust(each.ref)) continue;
    each.registering = Registering::trust;
    is_on_trust = true;
  }
  has_parked_ = true;

  const TimePoint trust_ends = present + kLongestTrust;
  const bool ends_with_trust = is_on_trust && trust_ends < until;
  const IoResult result = park_until(ends_with_trust ? trust_ends : until);
  const bool has_elapsed = result.outcome == Outcome::elapsed;
  const bool was_short = result.ok() && (is_on_trust || now() < trust_ends);
  for (const FdWait& each : waits_) {
    if (each.ref.is_open()) FdState::of(each.ref).guesses.last_wait_was_short = was_short;
  }

  if (has_elapsed && ends_with_trust) return {};
  if (result.outcome != Outcome::ok) return result;
  if (std::ranges::any_of(waits_, &FdWait::was_cancelled)) return IoResult::of(Outcome::cancelled);
  return result.error == EBADF ? IoResult() : result;
}

IoResult Wait::park_until(TimePoint until) {
  const Tie tie;
  this_thread.calls_without_a_wait = 0;
  if (waits_.size() != 1) return park_on_all(until);
  IoResult result = IoResult::of(fiber_.cancellation_point());
  if (result.ok()) result = park_on(fiber_, waits_.front(), until);
  // Only a select can wait on a file that epoll refuses.
  return result.error == EPERM ? park_on_all(until) : result;
}

[[gnu::noinline]] IoResult Wait::park_on_all(TimePoint until) {
  absl::InlinedVector<UnhandledFdCase, 4> cases(waits_.begin(), waits_.end());
  absl::InlinedVector<SelectCase*, 4> all;
  for (FdCase& each : cases) all.push_back(&each);
  TimeCase end(until);
  if (until != TimePoint::max()) all.push_back(&end);

  const absl::StatusOr<std::size_t> first = run_select({all.data(), all.size()});
  for (std::size_t i = 0; i < cases.size(); ++i) waits_[i].registering = cases[i].registering();
  if (first.ok()) return IoResult::of(*first == cases.size() ? Outcome::elapsed : Outcome::ok);
  return {.error = errno_of(first.status()), .outcome = interruption_in(first.status())};
}

}  // namespace fiberio::detail::hooks
