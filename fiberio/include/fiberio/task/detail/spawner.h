#pragma once

#include <utility>

#include <fiberio/runtime/fiber.h>

namespace fiberio::detail {

class Executor;

// A null `executor` is the calling fiber's.
FiberHandle start_fiber(Executor* executor, SpawnOptions* options, const TaskRecipe& task);

struct Spawner {
  template <class F>
  static Fiber<ResultOf<F>> spawn(Executor* executor, SpawnOptions* options, F&& body) {
    return Fiber<ResultOf<F>>(
        start_fiber(executor, options, TaskRecipe::of(std::forward<F>(body))));
  }
};

}  // namespace fiberio::detail
