#pragma once

#include <utility>
#include <vector>

#include <absl/status/status.h>

#include <fiberio/runtime/fiber.h>
#include <fiberio/runtime/options.h>
#include <fiberio/runtime/stats.h>
#include <fiberio/task/detail/spawner.h>

namespace fiberio {

namespace detail {
class RuntimeState;
}

// Worker threads and the fibers on them. Any thread may call it, except where noted.
class Runtime {
 public:
  // Throws std::invalid_argument for bad options, and std::system_error for exhausted resources or
  // a back end that check_backend would refuse.
  explicit Runtime(RuntimeOptions options = {});
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  // Cancels every fiber, those spawned meanwhile too, and waits until all have unwound. After
  // five seconds it prints the names of those that have not, and waits on.
  //
  // Where that might never end it does nothing: in a forked child, and when a fiber or an
  // offloaded call has called exit. Otherwise, destruction by one of its own stops the process.
  ~Runtime();

  // The runtime of the calling fiber. Stops the process outside a fiber.
  static Runtime& current();

  // Spawns `main` and joins it. Other fibers run on. If fiberio::hooks is linked, a pthread_cancel
  // of the calling thread unwinds `main` from its next hooked cancellation point.
  template <class F>
  ResultOf<F> run(F&& main) {
    return detail::Spawner::run(*executor_, std::forward<F>(main));
  }

  // Queues a new fiber, which inherits neither cancellation nor Timeout. Throws
  // std::invalid_argument for bad options or an empty body, and std::system_error, naming the
  // limit, when stacks run out; `body` is then left as it was.
  template <class F>
  Fiber<ResultOf<F>> spawn(F&& body) {
    return detail::Spawner::spawn(executor_, nullptr, std::forward<F>(body));
  }
  template <class F>
  Fiber<ResultOf<F>> spawn(SpawnOptions options, F&& body) {
    return detail::Spawner::spawn(executor_, &options, std::forward<F>(body));
  }

  // Waits until no fiber, one-shot event or one-shot timer is left. Fails only by interruption.
  // Calling it from one of this runtime's fibers or offloaded calls stops the process.
  absl::Status drain();

  // These let another event loop drive worker 0. They are for the thread that made a use_caller
  // runtime, outside any fiber; any other caller stops the process.
  //
  // poll_once gives each ready fiber one turn, and never sleeps. False if there was none.
  bool poll_once();
  // Readable whenever poll_once has work, timers included. Only poll it; do not read or close it.
  int poll_fd();

  [[nodiscard]] int workers() const;
  // An entry for each worker. It takes no lock, and no longer for having many fibers.
  [[nodiscard]] std::vector<WorkerStats> stats() const;

 private:
  friend class detail::RuntimeState;

  detail::Executor* executor_;  // Owned. Fibers go on using it if the destructor does nothing.
};

// Runtime::current().spawn(...).
template <class F>
Fiber<ResultOf<F>> spawn(F&& body) {
  return detail::Spawner::spawn(nullptr, nullptr, std::forward<F>(body));
}
template <class F>
Fiber<ResultOf<F>> spawn(SpawnOptions options, F&& body) {
  return detail::Spawner::spawn(nullptr, &options, std::forward<F>(body));
}

}  // namespace fiberio
