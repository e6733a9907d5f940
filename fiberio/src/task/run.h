#pragma once

#include "context/switch.h"
#include "task/fiber_state.h"

namespace fiberio::detail {

// Where every fiber starts.
EntryPoint fiber_entry();

// For a finished task whose outcome nobody will take. Terminates the process if it threw.
void discard_outcome(FiberState& fiber);

}  // namespace fiberio::detail
