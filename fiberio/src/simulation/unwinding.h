#pragma once

#include <absl/functional/function_ref.h>

#include "runtime/runtime_state.h"

namespace fiberio::detail {

// Visits the fibers of a simulation's runtime from the newest back, until `visit` returns false.
// It has the registry's lock.
void visit_fibers(RuntimeState& runtime, absl::FunctionRef<bool(FiberState&)> visit);

// Fails one fiber's wait with kCancelled, whatever shields it, and says whether it was in time to.
// The fiber must be waiting.
bool end_wait(FiberState& fiber);

// Forces one of the eligible fibers out of a wait that ignores cancellation: a shielded wait fails
// with kCancelled, or if there is none, a lock throws. It takes the newest, since older fibers tend
// to own what newer ones use. Returns that fiber, or null. No fiber may be running.
FiberState* end_one_wait(RuntimeState& runtime, absl::FunctionRef<bool(FiberState&)> is_eligible);

}  // namespace fiberio::detail
