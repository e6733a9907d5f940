// For each worker count, a thread runs the workloads on an audited runtime, and the caller watches.
// The auditor catches wrong answers by itself. The watcher is there for what a policy fails to do.
// It never calls the policy, so nothing that the policy does can hold it up.

#include "testing/check_policy.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <string>
#include <system_error>
#include <thread>
#include <tuple>
#include <utility>

#include <absl/strings/str_cat.h>

#include <fiberio/testing.h>

#include "base/status.h"
#include "testing/policy_workloads.h"
#include "worker/worker.h"

namespace fiberio::detail {
namespace {

constexpr std::chrono::milliseconds kTick{1};

// Measures for how long a number has stayed the same. A long gap between two readings counts for
// little, since the whole process may have been held up.
class StallTimer {
 public:
  std::chrono::nanoseconds read(std::uint64_t value) {
    constexpr std::chrono::nanoseconds kLongestGap = 20 * kTick;
    const TimePoint former = std::exchange(last_reading_, now());
    length_ += std::min(last_reading_ - former, kLongestGap);
    if (std::exchange(value_, value) != value) length_ = {};
    return length_;
  }

 private:
  std::uint64_t value_ = 0;
  TimePoint last_reading_ = now();
  std::chrono::nanoseconds length_{0};
};

class WatchedTrial {
 public:
  WatchedTrial(std::unique_ptr<Policy> policy, int workers)
      : trial_(std::make_unique<PolicyAuditor>(std::move(policy)), workers),
        runner_([this] { run_workloads(); }) {}

  // Returns when the workloads have ended, or a call into the policy hangs.
  absl::Status watch(const PolicyCheckLimits& limits) {
    const TimePoint end = now() + limits.trial;
    for (;; std::this_thread::sleep_for(kTick)) {
      const bool is_done = is_done_;
      if (is_done) trial_.auditor().take_over();
      const PolicyAuditor::Snapshot state = trial_.auditor().snapshot();
      if (is_done && state.call_under_way == nullptr) return verdict();

      if (call_.read(state.oldest_call) >= limits.call && state.call_under_way != nullptr) {
        is_hung_ = true;
        trial_.auditor().take_over(
            absl::StrCat("hangs: ", state.call_under_way, " does not return"));
        return verdict();
      }
      if (state.has_taken_over) {
        trial_.wake_workers();
      } else {
        watch_progress(state.released, limits, now() >= end);
      }
    }
  }

  // Then some threads will never end, and this must not be destroyed.
  [[nodiscard]] bool is_hung() const { return is_hung_; }

 private:
  void run_workloads() {
    try {
      for (const PolicyWorkload& workload : policy_workloads()) {
        if (trial_.is_over()) break;
        workload_ = workload.name;
        workload.run(trial_);
      }
    } catch (...) {
      exception_ = std::current_exception();
    }
    is_done_ = true;
  }

  void watch_progress(std::uint64_t released, const PolicyCheckLimits& limits, bool is_late) {
    const std::chrono::nanoseconds silence = progress_.read(released);
    if (const auto rest = trial_.at_rest(); rest && rest->queued > 0 && !rest->awaits_release) {
      trial_.auditor().report_rest_with_fibers_queued(rest->calls);
      trial_.wake_workers();
    } else if (silence >= limits.silence) {
      is_silent_ = true;
      trial_.auditor().take_over(absl::StrCat("cannot be checked: it has given out no fiber for ",
                                              limits.silence.count(), " ms"));
    } else if (is_late && silence.count() == 0) {
      trial_.auditor().take_over();
    }
  }

  absl::Status verdict() {
    const std::string rule = trial_.auditor().broken_rule();
    const std::string where =
        absl::StrCat(" (", trial_.workers(), trial_.workers() == 1 ? " worker, " : " workers, ",
                     workload_.load(), ")");
    if (!rule.empty()) {
      return {is_silent_ ? absl::StatusCode::kDeadlineExceeded : absl::StatusCode::kInternal,
              absl::StrCat("the policy ", rule, where)};
    }
    if (!exception_) return absl::OkStatus();
    return absl::UnavailableError(absl::StrCat("check_policy: ", describe(exception_), where));
  }

  PolicyTrial trial_;
  StallTimer progress_;
  StallTimer call_;
  bool is_silent_ = false;
  bool is_hung_ = false;

  // The runner writes these. `is_done_` comes last, and hands over the exception.
  std::atomic<const char*> workload_ = "start";
  std::exception_ptr exception_;
  std::atomic<bool> is_done_ = false;
  std::jthread runner_;
};

absl::Status run_trial(std::unique_ptr<Policy> policy, int workers,
                       const PolicyCheckLimits& limits) try {
  auto trial = std::make_unique<WatchedTrial>(std::move(policy), workers);
  absl::Status status = trial->watch(limits);
  if (trial->is_hung()) std::ignore = trial.release();
  return status;
} catch (const std::system_error& error) {
  return absl::UnavailableError(absl::StrCat("check_policy: ", error.what()));
}

}  // namespace

absl::Status check_policy(absl::FunctionRef<std::unique_ptr<Policy>()> make,
                          const PolicyCheckLimits& limits) {
  if (Worker::current() != nullptr) {
    return absl::FailedPreconditionError(
        "check_policy needs a plain thread, and the caller is a fiber");
  }
  const TimePoint end = now() + limits.all_trials;
  for (const int workers : {1, 2, 3, 8}) {
    std::unique_ptr<Policy> policy = make();
    if (policy == nullptr) return absl::InvalidArgumentError("check_policy: make returned null");
    if (absl::Status status = run_trial(std::move(policy), workers, limits); !status.ok()) {
      return status;
    }
    if (now() >= end) break;
  }
  return absl::OkStatus();
}

}  // namespace fiberio::detail

absl::Status fiberio::testing::check_policy(absl::FunctionRef<std::unique_ptr<Policy>()> make) {
  return detail::check_policy(make, {});
}
