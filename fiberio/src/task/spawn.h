#pragma once

#include <fiberio/task/detail/spawner.h>

namespace fiberio::detail {

// Lists the fiber and queues it. Unlike start_fiber it offers a simulation no switch, so the caller
// may hold a SpinLock.
void launch(NewFiber created);

// Gives a fiber that is yet to be launched the caller's InheritedLocals.
void pass_on_inheritance(FiberState& child);

// For each time that Worker::count_spawn says so. Only a long loop of spawns yields, since a caller
// may hold a thread's lock across a few, and a batch of fibers is best made in one go.
void end_long_turn_of_spawner();

}  // namespace fiberio::detail
