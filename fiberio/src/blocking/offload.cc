#include "blocking/offload.h"

#include <optional>
#include <system_error>

#include <absl/cleanup/cleanup.h>

#include <fiberio/runtime/timeout.h>
#include <fiberio/sync/offload.h>

#include "blocking/thread_pool.h"
#include "runtime/runtime_state.h"
#include "wait/thread_role.h"

namespace fiberio::detail {
namespace {

struct OffloadPool final : Service, ThreadPool {
  static constexpr Kind kKind = Kind::offload;

  explicit OffloadPool(RuntimeState& runtime) : ThreadPool(runtime.offload_threads()) {}
};

// A function, with what its thread is to know of the caller: its InheritedLocals, and which runtime
// is waiting for it, if any.
class Errand {
 public:
  explicit Errand(absl::FunctionRef<void()> function) : function_(function) {
    if (const Worker* worker = Worker::current()) runtime_ = &RuntimeState::of(*worker);
  }

  // The result is small enough for a BlockingCall to hold without allocating.
  [[nodiscard]] auto runner() const {
    return [this] { run(); };
  }

 private:
  void run() const {
    watch_for_exit();
    offloading_for = runtime_;
    is_in_offloaded_call = true;
    const absl::Cleanup forget = [] {
      offloading_for = nullptr;
      is_in_offloaded_call = false;
    };
    const BorrowedInheritance borrowed(inheritance_);
    function_();
  }

  absl::FunctionRef<void()> function_;
  const RuntimeState* runtime_ = offloading_for;
  const Inheritance inheritance_ = Inheritance::current();
};

void wait_for_offloaded(BlockingCall& call, const absl::FunctionRef<void()>* on_interrupt) {
  if (on_interrupt == nullptr) return call.wait_until_finished();
  if (call.finished.wait().ok()) return;
  const Shield shield;
  const absl::Cleanup even_if_it_throws = [&] { call.wait_until_finished(); };
  wait_uninterruptibly(call.started);
  if (!call.finished.is_set()) (*on_interrupt)();
}

}  // namespace

void run_offloaded(absl::FunctionRef<void()> call, const absl::FunctionRef<void()>* on_interrupt) {
  Waiter::current().spend_budget();  // The call may end before the caller has to wait.
  const Errand errand(call);
  std::optional<BlockingCall> pooled;
  std::optional<BlockingThread> own_thread;
  try {
    if (const Worker* worker = Worker::current()) {
      RuntimeState& runtime = RuntimeState::of(*worker);
      runtime.service<OffloadPool>().submit(pooled.emplace(errand.runner()));
    } else {
      own_thread.emplace(kOffloadThreadName, errand.runner());
    }
  } catch (const std::system_error& error) {
    throw std::system_error(error.code(), "starting a thread for offload");
  }
  BlockingCall& started = pooled ? *pooled : own_thread->call();
  wait_for_offloaded(started, on_interrupt);
  started.rethrow();
}

IoResult offload_unless_interrupted(ThreadPool& pool, absl::FunctionRef<void()> function) {
  // The pool's thread looks for an interruption too, since a caller whose worker is busy may come
  // too late to withdraw the call.
  Waiter& caller = Waiter::current();
  const CancelState cancel_state = caller.cancel_state();
  bool has_started = false;
  const auto start = [&] {
    has_started = interruption_of(cancel_state) == Outcome::ok;
    if (has_started) function();
  };
  const Errand errand(start);

  // It goes round again only if a Timeout that made the thread drop the call has since been reset.
  for (;;) {
    BlockingCall call(errand.runner());
    try {
      pool.submit(call);
    } catch (const std::system_error& error) {
      return IoResult::failure(error.code().value());
    }
    if (const Outcome outcome = interruption_in(call.finished.wait()); outcome != Outcome::ok) {
      if (pool.withdraw(call)) return IoResult::of(outcome);
      call.wait_until_finished();
    }
    call.rethrow();
    if (has_started) return {};
    if (const Outcome outcome = caller.interruption(); outcome != Outcome::ok) {
      return IoResult::of(outcome);
    }
  }
}

IoResult offload_unless_interrupted(RuntimeState& runtime, absl::FunctionRef<void()> function) {
  return offload_unless_interrupted(runtime.service<OffloadPool>(), function);
}

}  // namespace fiberio::detail
