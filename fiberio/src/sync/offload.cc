#include <memory>

#include <absl/cleanup/cleanup.h>

#include <fiberio/runtime/timeout.h>
#include <fiberio/sync/offload.h>

#include "runtime/runtime_state.h"
#include "sync/offload_pool.h"
#include "wait/thread_role.h"

namespace fiberio::detail {
namespace {

void wait_for(OffloadPool::Job& job, const absl::FunctionRef<void()>* on_interrupt) {
  if (on_interrupt != nullptr && job.finished.wait().ok()) return;
  const Shield shield;
  const absl::Cleanup finish = [&] { job.finished.wait().IgnoreError(); };
  if (on_interrupt == nullptr) return;
  job.started.wait().IgnoreError();
  if (!job.finished.is_set()) (*on_interrupt)();
}

}  // namespace

void run_offloaded(absl::FunctionRef<void()> call, const absl::FunctionRef<void()>* on_interrupt) {
  refuse_in_simulation("offload");
  OffloadPool::Job job(call);
  std::unique_ptr<OffloadPool> own_pool;
  const Worker* worker = Worker::current();
  job.runtime = worker != nullptr ? &RuntimeState::of(*worker) : offloading_for;
  if (worker == nullptr) own_pool = std::make_unique<OffloadPool>(1);
  (own_pool ? *own_pool : RuntimeState::of(*worker).service<OffloadPool>()).submit(job);
  wait_for(job, on_interrupt);
  if (job.exception) std::rethrow_exception(job.exception);
}

Outcome offload_unless_interrupted(RuntimeState& runtime, absl::FunctionRef<void()> call) {
  OffloadPool::Job job(call);
  job.runtime = &runtime;
  auto& pool = runtime.service<OffloadPool>();
  pool.submit(job);
  const Outcome outcome = interruption_in(job.finished.wait());
  if (outcome == Outcome::ok || pool.withdraw(job)) return outcome;
  wait_for(job, nullptr);
  return Outcome::ok;
}

}  // namespace fiberio::detail
