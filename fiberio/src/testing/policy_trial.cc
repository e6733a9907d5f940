#include "testing/policy_trial.h"

#include <chrono>
#include <thread>
#include <utility>

#include "runtime/runtime_state.h"

namespace fiberio::detail {

PolicyTrial::PolicyTrial(std::unique_ptr<PolicyAuditor> auditor, int workers)
    : auditor_(auditor.get()), runtime_({.workers = workers, .policy = std::move(auditor)}) {}

void PolicyTrial::wake_workers() {
  for (int index = 0; index < workers(); ++index) RuntimeState::of(runtime_).worker(index).wake();
}

// This does not depend on time, so a slow machine cannot fool it. At the first snapshot each worker
// has had its last look, and has sent any tickle that it owes. A thread outside the runtime has
// sent its own by the end of its visit. A tickled worker is not in the sleeping state, and cannot
// get back there without a call that the second snapshot would count.
std::optional<PolicyAuditor::Snapshot> PolicyTrial::at_rest(int busy) {
  const PolicyAuditor::Snapshot first = auditor_->snapshot();
  if (first.call_under_way != nullptr || first.bound_for_sleep < workers() - busy) return {};
  RuntimeState& state = RuntimeState::of(runtime_);
  if (state.dispatcher().has_visitors()) return {};
  int sleeping = 0;
  for (int index = 0; index < workers(); ++index) {
    if (state.worker(index).status().state == WorkerStatus::State::sleeping) ++sleeping;
  }
  if (sleeping < workers() - busy || auditor_->snapshot().calls != first.calls) return {};
  return first;
}

void PolicyTrial::wait_briefly_for(absl::FunctionRef<bool()> condition) {
  constexpr int kMostLooks = 100;
  constexpr std::chrono::microseconds kPause{50};
  for (int looks = 0; looks < kMostLooks && !condition(); ++looks) {
    std::this_thread::sleep_for(kPause);
  }
}

void PolicyTrial::try_to_reach_rest(int busy) {
  wait_briefly_for([&] { return is_over() || at_rest(busy); });
}

}  // namespace fiberio::detail
