#pragma once

// A spawn has three steps. reserve_fiber does all that can fail for lack of resources, and leaves
// the callable alone. The task is then built in place, inline. Last the fiber is launched.

#include <cstddef>
#include <new>
#include <type_traits>
#include <utility>

#include <absl/functional/function_ref.h>

#include <fiberio/base/detail/emptiness.h>
#include <fiberio/runtime/fiber.h>

namespace fiberio::detail {

class Executor;

struct ReservedFiber {
  FiberState* fiber;
  void* task_storage;
};
// A null `executor` is the calling fiber's. `options` may be null.
ReservedFiber reserve_fiber(Executor* executor, SpawnOptions* options, std::size_t task_size,
                            std::size_t task_alignment);
void unreserve_fiber(FiberState& fiber) noexcept;

// A fiber that only remains to be launched.
struct NewFiber {
  FiberState* fiber;
  Task* task;
};

template <template <class> class Kind = TaskFor, class F>
NewFiber create_fiber(Executor* executor, SpawnOptions* options, F&& body) {
  using Made = Kind<std::decay_t<F>>;
  static_assert(!std::is_reference_v<ResultOf<F>>,
                "a fiber cannot return a reference; return a pointer or std::ref");
  if (is_empty_callable(body)) throw_empty("a fiber's body");
  const auto [fiber, storage] = reserve_fiber(executor, options, sizeof(Made), alignof(Made));
  struct Undo {
    ~Undo() {
      if (reserved != nullptr) unreserve_fiber(*reserved);
    }
    FiberState* reserved;
  } undo = {fiber};
  Task* task = ::new (storage) Made(std::in_place, std::forward<F>(body));
  undo.reserved = nullptr;
  return {fiber, task};
}

// Launches a fiber that the program has asked for.
void start_fiber(NewFiber created);
// A simulation refuses any runtime but its own.
void check_spawn_target(const Executor& executor);
// Launches the fiber that `create` makes for Runtime::run, gives it to `handle`, and joins it.
Task& run_main(FiberHandle& handle, absl::FunctionRef<NewFiber()> create);

struct Spawner {
  template <class F>
  static Fiber<ResultOf<F>> spawn(Executor* executor, SpawnOptions* options, F&& body) {
    if (executor != nullptr) check_spawn_target(*executor);
    const NewFiber created = create_fiber(executor, options, std::forward<F>(body));
    start_fiber(created);
    return Fiber<ResultOf<F>>(FiberHandle(created.fiber));
  }

  template <class F>
  static ResultOf<F> run(Executor& executor, F&& body) {
    check_spawn_target(executor);
    SpawnOptions options = {.name = "main"};
    FiberHandle handle;
    Task& task =
        run_main(handle, [&] { return create_fiber(&executor, &options, std::forward<F>(body)); });
    return static_cast<TaskWithResult<ResultOf<F>>&>(task).take_result();
  }
};

}  // namespace fiberio::detail
