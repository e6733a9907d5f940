#pragma once

#include "task/fiber_state.h"

namespace fiberio::detail {

// Waits for the fiber's end, and may run it in the caller's turn. Ignores interruption.
void join_uninterruptibly(FiberState& fiber);

// Gives up the handle's share of the record, and frees it if the fiber has finished.
void detach(FiberState& fiber);

}  // namespace fiberio::detail
