#pragma once

#include <utility>

#include <fiberio/runtime/fiber.h>

namespace fiberio::detail {

class RuntimeState;

// A null `runtime` is the calling fiber's.
FiberHandle start_fiber(RuntimeState* runtime, SpawnOptions* options, const TaskRecipe& task);

struct Spawner {
  template <class F>
  static Fiber<ResultOf<F>> spawn(RuntimeState* runtime, SpawnOptions* options, F&& body) {
    return Fiber<ResultOf<F>>(start_fiber(runtime, options, TaskRecipe::of(std::forward<F>(body))));
  }
};

}  // namespace fiberio::detail
