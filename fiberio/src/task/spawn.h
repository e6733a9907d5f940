#pragma once

#include "task/executor.h"

namespace fiberio::detail {

// The two halves of a spawn. Only the first can fail. `options` may be null.
FiberState& create_fiber(Executor& executor, SpawnOptions* options, const TaskRecipe& task);
void launch(Executor& executor, FiberState& fiber);

}  // namespace fiberio::detail
