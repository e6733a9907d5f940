#pragma once

#include <absl/functional/function_ref.h>

#include "task/fiber_state.h"

namespace fiberio::detail::hooks {

// Has a WaitingThread make the call, and parks the fiber until it returns. Only a pthread_cancel,
// which the hook then acts on, ends the call sooner. It leaves errno alone. In a simulation, or if
// no thread can be had, the call blocks the worker, under the name of `hook`.
void call_on_thread(FiberState& fiber, const char* hook, absl::FunctionRef<void()> call);

}  // namespace fiberio::detail::hooks
