#include <pthread.h>

#include <algorithm>
#include <stdexcept>
#include <tuple>

#include <absl/strings/str_cat.h>

#include <fiberio/runtime/runtime.h>
#include <fiberio/schedulers/detail/fatal.h>

#include "runtime/cpu_count.h"
#include "runtime/runtime_state.h"
#include "task/hooks_link.h"
#include "wait/thread_role.h"

namespace fiberio {
namespace {

using detail::RuntimeState;

// Keeps pthread_cancel from unwinding a plain thread until the end of the block.
class CancelDisabled {
 public:
  CancelDisabled() {
    if (is_plain_thread_) pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &former_);
  }
  CancelDisabled(const CancelDisabled&) = delete;
  CancelDisabled& operator=(const CancelDisabled&) = delete;
  ~CancelDisabled() {
    if (is_plain_thread_) pthread_setcancelstate(former_, nullptr);
  }

 private:
  const bool is_plain_thread_ = detail::Worker::current() == nullptr;
  int former_ = PTHREAD_CANCEL_ENABLE;
};

RuntimeOptions checked(RuntimeOptions options) {
  detail::refuse_in_simulation("making another Runtime");
  if (options.workers < 0 || options.workers > kMaxWorkers) {
    throw std::invalid_argument(absl::StrCat("workers is ", options.workers,
                                             "; it must be from 1 to ", kMaxWorkers,
                                             ", or 0 for one per CPU"));
  }
  if (options.offload_threads < 1) {
    throw std::invalid_argument(
        absl::StrCat("offload_threads is ", options.offload_threads, "; it must be at least 1"));
  }
  if (options.sqpoll && options.backend != Backend::io_uring) {
    throw std::invalid_argument("sqpoll is set, and backend is not io_uring");
  }
  if (options.policy == nullptr) throw std::invalid_argument("policy is null");
  if (options.use_caller && detail::Worker::current() != nullptr) {
    throw std::invalid_argument("use_caller needs a plain thread, and the caller is a fiber");
  }
  if (options.hooks) detail::require_hooks("RuntimeOptions::hooks");
  if (options.workers == 0) options.workers = std::min(detail::usable_cpus(), kMaxWorkers);
  return options;
}

}  // namespace

RuntimeState& RuntimeState::of(const Runtime& runtime) {
  return static_cast<RuntimeState&>(*runtime.executor_);
}

Runtime::Runtime(RuntimeOptions options) {
  const CancelDisabled disabled;
  const detail::HooksOff off;
  auto state = std::make_unique<detail::RuntimeState>(*this, checked(std::move(options)));
  executor_ = state.get();
  state->start_threads();
  std::ignore = state.release();
}

Runtime::~Runtime() {
  const CancelDisabled disabled;
  if (RuntimeState& state = RuntimeState::of(*this); state.shut_down()) delete &state;
}

Runtime& Runtime::current() {
  const detail::Worker* worker = detail::Worker::current();
  if (worker == nullptr) detail::fatal("Runtime::current is called outside a fiber");
  return RuntimeState::of(*worker).owner();
}

absl::Status Runtime::drain() {
  detail::refuse_in_simulation("draining another runtime", *this);
  if (executor_->current_worker() != nullptr) detail::fatal("a fiber drains its own runtime");
  if (detail::offloading_for == executor_)
    detail::fatal("an offloaded call drains its own runtime");
  detail::Outcome outcome = detail::Waiter::current().cancellation_point();
  if (outcome == detail::Outcome::ok) {
    outcome = executor_->registry().drain(detail::Interruptible::yes);
  }
  return detail::to_status(outcome, "drain");
}

bool Runtime::poll_once() {
  return RuntimeState::of(*this).callers_worker("poll_once").run_ready();
}

int Runtime::poll_fd() { return RuntimeState::of(*this).callers_worker("poll_fd").reactor().fd(); }

int Runtime::workers() const { return executor_->worker_count(); }

std::vector<WorkerStats> Runtime::stats() const {
  std::vector<WorkerStats> all;
  all.reserve(workers());
  for (int index = 0; index < workers(); ++index) {
    using detail::WorkerStatus;
    detail::Worker& worker = executor_->worker(index);
    const detail::WorkerMeter& meter = worker.meter();
    const WorkerStatus& status = worker.status();
    const std::int64_t live = std::max<std::int64_t>(
        status.fibers(WorkerStatus::unstarted) + status.fibers(WorkerStatus::started), 0);
    const std::int64_t not_runnable =
        status.fibers(WorkerStatus::waiting) + (worker.running() != nullptr ? 1 : 0);
    all.push_back({.fibers_live = static_cast<std::uint64_t>(live),
                   .fibers_runnable = static_cast<std::uint64_t>(
                       std::clamp<std::int64_t>(live - not_runnable, 0, live)),
                   .switches = worker.switches(),
                   .steals = meter.steals,
                   .tickles = meter.tickles.load(std::memory_order_relaxed),
                   .polls = meter.polls,
                   .events = meter.events + meter.events_by_monitor,
                   .timers = meter.timers + meter.timers_by_monitor,
                   .busy_time = meter.busy(),
                   .longest_poll_gap = meter.longest_stretch(),
                   .ready_delay = worker.delays()});
  }
  return all;
}

}  // namespace fiberio
