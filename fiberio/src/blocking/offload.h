#pragma once

#include <absl/functional/function_ref.h>

#include "base/status.h"

namespace fiberio::detail {

class RuntimeState;
class ThreadPool;

// As offload, except that a call which has not started when its caller is interrupted is dropped,
// and the interruption returned. Fails with the errno if the pool has no thread and can start none.
IoResult offload_unless_interrupted(ThreadPool& pool, absl::FunctionRef<void()> function);
// The same, on the runtime's own pool.
IoResult offload_unless_interrupted(RuntimeState& runtime, absl::FunctionRef<void()> function);

}  // namespace fiberio::detail
