#pragma once

#include <memory>
#include <optional>

#include <absl/functional/function_ref.h>

#include <fiberio/runtime/runtime.h>

#include "testing/policy_auditor.h"

namespace fiberio::detail {

// One runtime under one audited policy. Any thread may call it.
class PolicyTrial {
 public:
  PolicyTrial(std::unique_ptr<PolicyAuditor> auditor, int workers);

  Runtime& runtime() { return runtime_; }
  PolicyAuditor& auditor() { return *auditor_; }
  [[nodiscard]] int workers() const { return runtime_.workers(); }
  [[nodiscard]] bool is_over() const { return auditor_->snapshot().has_taken_over; }

  // Makes every worker look for fibers again.
  void wake_workers();

  // The auditor's state at an instant when every worker but `busy` of them was asleep, and nobody
  // was about to wake one. Empty if this is not such an instant.
  std::optional<PolicyAuditor::Snapshot> at_rest(int busy = 0);

  // These block the thread, but give up after some milliseconds, and so only serve to make a test
  // sharper. A wakeup that has to rouse a worker shows more than one that finds them all awake.
  static void wait_briefly_for(absl::FunctionRef<bool()> condition);
  void try_to_reach_rest(int busy = 0);

 private:
  PolicyAuditor* const auditor_;  // The runtime owns it.
  Runtime runtime_;
};

}  // namespace fiberio::detail
