#pragma once

#include <absl/functional/function_ref.h>

#include "base/status.h"

namespace fiberio::detail {

class RuntimeState;

// As offload, for a fiber of the runtime, except that a call which is still queued when the fiber
// is interrupted is dropped, and the interruption returned. The function must not throw.
Outcome offload_unless_interrupted(RuntimeState& runtime, absl::FunctionRef<void()> function);

}  // namespace fiberio::detail
