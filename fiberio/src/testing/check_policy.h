#pragma once

#include <chrono>
#include <memory>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <fiberio/schedulers/policy.h>

namespace fiberio::detail {

// What keeps check_policy within a minute. Only a hang is judged by time.
struct PolicyCheckLimits {
  // After this long on one worker count, a policy that is still giving out fibers moves on to the
  // next. It is slow, or it throttles.
  std::chrono::milliseconds trial = std::chrono::seconds(5);
  // After this long, no further worker count is begun.
  std::chrono::milliseconds all_trials = std::chrono::seconds(25);
  // A policy that gives out no fiber for this long cannot be checked.
  std::chrono::milliseconds silence = std::chrono::seconds(20);
  // A call into the policy that takes this long will never return.
  std::chrono::milliseconds call = std::chrono::seconds(8);
};

absl::Status check_policy(absl::FunctionRef<std::unique_ptr<Policy>()> make,
                          const PolicyCheckLimits& limits);

}  // namespace fiberio::detail
