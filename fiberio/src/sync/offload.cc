#include "sync/offload.h"

#include <optional>
#include <system_error>

#include <absl/cleanup/cleanup.h>

#include <fiberio/runtime/timeout.h>
#include <fiberio/sync/offload.h>

#include "runtime/runtime_state.h"
#include "sync/thread_pool.h"
#include "wait/thread_role.h"

namespace fiberio::detail {
namespace {

struct OffloadPool final : Service, ThreadPool {
  static constexpr Kind kKind = Kind::offload;

  explicit OffloadPool(RuntimeState& runtime) : ThreadPool(runtime.offload_threads()) {}
};

// Wraps a function so that its thread knows which runtime is waiting for it, if any. The result is
// small enough for a BlockingCall to hold without allocating.
auto on_behalf_of(const RuntimeState* runtime, const absl::FunctionRef<void()>* function) {
  return [runtime, function] {
    watch_for_exit();
    offloading_for = runtime;
    const absl::Cleanup forget = [] { offloading_for = nullptr; };
    (*function)();
  };
}

void wait_for_offloaded(BlockingCall& call, const absl::FunctionRef<void()>* on_interrupt) {
  if (on_interrupt == nullptr) return call.wait_until_finished();
  if (call.finished.wait().ok()) return;
  const Shield shield;
  const absl::Cleanup even_if_it_throws = [&] { call.wait_until_finished(); };
  call.started.wait().IgnoreError();
  if (!call.finished.is_set()) (*on_interrupt)();
}

}  // namespace

void run_offloaded(absl::FunctionRef<void()> call, const absl::FunctionRef<void()>* on_interrupt) {
  refuse_in_simulation("offload");
  std::optional<BlockingCall> pooled;
  std::optional<BlockingThread> own_thread;
  try {
    if (const Worker* worker = Worker::current()) {
      RuntimeState& runtime = RuntimeState::of(*worker);
      runtime.service<OffloadPool>().submit(pooled.emplace(on_behalf_of(&runtime, &call)));
    } else {
      own_thread.emplace(kOffloadThreadName, on_behalf_of(offloading_for, &call));
    }
  } catch (const std::system_error& error) {
    throw std::system_error(error.code(), "starting a thread for offload");
  }
  BlockingCall& started = pooled ? *pooled : own_thread->call();
  wait_for_offloaded(started, on_interrupt);
  started.rethrow();
}

Outcome offload_unless_interrupted(RuntimeState& runtime, absl::FunctionRef<void()> function) {
  BlockingCall call(on_behalf_of(&runtime, &function));
  ThreadPool& pool = runtime.service<OffloadPool>();
  pool.submit(call);
  const Outcome outcome = interruption_in(call.finished.wait());
  if (outcome == Outcome::ok || pool.withdraw(call)) return outcome;
  call.wait_until_finished();
  return Outcome::ok;
}

}  // namespace fiberio::detail
