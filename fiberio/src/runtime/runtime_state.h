#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include <fiberio/runtime/runtime.h>
#include <fiberio/schedulers/detail/dispatcher.h>

#include "context/signal_stack.h"
#include "context/stack_pool.h"
#include "runtime/debugger_map.h"
#include "runtime/services.h"
#include "task/hooks_link.h"
#include "task/overflow.h"
#include "task/registry.h"
#include "wait/thread_role.h"
#include "worker/monitor.h"
#include "worker/observer.h"
#include "worker/worker.h"

namespace fiberio::detail {

class ThreadWaiter;

// What a Runtime is made of.
class RuntimeState {
 public:
  // `options` has been checked, and its worker count resolved.
  RuntimeState(Runtime& owner, RuntimeOptions options);
  RuntimeState(const RuntimeState&) = delete;
  RuntimeState& operator=(const RuntimeState&) = delete;
  ~RuntimeState();

  static RuntimeState& of(Runtime& runtime) { return *runtime.state_; }

  void start_threads();
  // Cancels every fiber and waits for them. Comes before destruction, while fibers can still spawn.
  // False, with nothing done, in a forked child or under an exit from inside.
  [[nodiscard]] bool shut_down();
  // Its first half, which does not wait for the fibers. Doing it again is harmless.
  void begin_shut_down();
  // Once no fiber is left, undoes that. Each service is made anew at its next use.
  void reopen();

  // The two halves of a spawn. Only the first can fail. `options` may be null.
  FiberState& create_fiber(SpawnOptions* options, const TaskRecipe& task);
  void launch(FiberState& fiber);

  // The runtime's one T, made from this at first use and destroyed once the workers have stopped.
  // The core does not name T, so a program links only the services that it uses.
  template <class T>
  T& service() {
    return services_.get<T>(*this);
  }

  // The calling thread's worker, if it is one of these.
  [[nodiscard]] Worker* current_worker() const {
    Worker* here = Worker::current();
    return here != nullptr && &here->runtime() == this ? here : nullptr;
  }

  // The worker that the policy names for a descriptor, if any.
  Worker* owner_of(int fd);
  // Where a callback that the caller sets up should wait.
  Worker& home_for_callback(int fd = -1);

  // Worker 0, for the thread that it has borrowed. Stops the process for any other caller.
  Worker& callers_worker(const char* operation);

  [[nodiscard]] bool has_worker(int index) const { return index >= 0 && index < worker_count(); }
  [[nodiscard]] std::string describe_bad_worker(int index) const;

  [[nodiscard]] Runtime& owner() const { return owner_; }
  [[nodiscard]] int worker_count() const { return static_cast<int>(workers_.size()); }
  [[nodiscard]] Worker& worker(int index) const { return *workers_[index]; }
  Dispatcher& dispatcher() { return dispatcher_; }
  ReactorGroup& reactors() { return reactors_; }
  Registry& registry() { return registry_; }
  StackPool& default_stacks() { return default_stacks_; }
  [[nodiscard]] int offload_threads() const { return offload_threads_; }
  [[nodiscard]] bool wants_hooks() const { return wants_hooks_; }

  // Any thread, at most once. Its release and acquire hand over the finished object.
  void set_observer(Observer& observer) { observer_.store(&observer, std::memory_order_release); }
  [[nodiscard]] Observer* observer() const { return observer_.load(std::memory_order_acquire); }

 private:
  StackPool& checked_stacks_for(const SpawnOptions& options);
  void ask_for_cached_stacks();                             // So that the next try may succeed.
  [[nodiscard]] const char* obstacle_to_shut_down() const;  // Null if there is none.
  std::string describe_stragglers();

  const ExitPause exit_pause_;
  Runtime& owner_;
  StackPools stacks_;
  StackPool& default_stacks_;
  Dispatcher dispatcher_;
  Registry registry_;
  DebuggerMap debugger_map_{registry_};
  OverflowHandler overflow_handler_;
  ReactorGroup reactors_;
  std::optional<Monitor> monitor_;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::vector<std::thread> threads_;
  const int offload_threads_;
  const bool wants_hooks_;
  std::atomic<Observer*> observer_ = nullptr;
  Services services_;
  std::atomic<unsigned> callbacks_dealt_ = 0;

  // With use_caller.
  ThreadWaiter* caller_ = nullptr;
  std::optional<SignalStack> callers_signal_stack_;
};

}  // namespace fiberio::detail
