#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "context/signal_stack.h"
#include "runtime/debugger_map.h"
#include "runtime/services.h"
#include "task/executor.h"
#include "task/overflow.h"
#include "wait/thread_role.h"
#include "worker/monitor.h"

namespace fiberio::detail {

// What a Runtime is made of: an Executor, the threads that drive it, and the services on top.
class RuntimeState final : ExitPause, public Executor {
 public:
  // `options` has been checked, and its worker count resolved.
  RuntimeState(Runtime& owner, RuntimeOptions options);
  ~RuntimeState();

  static RuntimeState& of(const Runtime& runtime);
  static RuntimeState& of(const Worker& worker) {
    return static_cast<RuntimeState&>(Executor::of(worker));
  }

  void start_threads();
  // Cancels every fiber and waits for them. Comes before destruction, while fibers can still spawn.
  // False, with nothing done, in a forked child or under an exit from inside.
  [[nodiscard]] bool shut_down();
  // Its first half, which does not wait for the fibers. Doing it again is harmless.
  void begin_shut_down();
  // Once no fiber is left, undoes that. Each service is made anew at its next use.
  void reopen();

  // The runtime's one T, made from this at first use and destroyed once the workers have stopped.
  // The core does not name T, so a program links only the services that it uses.
  template <class T>
  T& service() {
    return services_.get<T>(*this);
  }

  // The worker that the policy names for a descriptor, if any.
  Worker* owner_of(int fd);
  // Where a callback that the caller sets up should wait.
  Worker& home_for_callback(int fd = -1);

  // Worker 0, for the thread that it has borrowed. Stops the process for any other caller.
  Worker& callers_worker(const char* operation);

  [[nodiscard]] int offload_threads() const { return offload_threads_; }

 private:
  [[nodiscard]] const char* obstacle_to_shut_down() const;  // Null if there is none.
  std::string describe_stragglers();

  DebuggerMap debugger_map_{registry(), worker(0)};
  OverflowHandler overflow_handler_;
  std::vector<std::thread> threads_;
  std::optional<Monitor> monitor_;
  const int offload_threads_;
  Services services_;
  std::atomic<unsigned> callbacks_dealt_ = 0;

  // With use_caller.
  ThreadWaiter* caller_ = nullptr;
  std::optional<SignalStack> callers_signal_stack_;
};

}  // namespace fiberio::detail
