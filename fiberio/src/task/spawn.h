#pragma once

#include <fiberio/task/detail/spawner.h>

namespace fiberio::detail {

// Lists the fiber and queues it. Unlike start_fiber it offers a simulation no switch, so the caller
// may hold a SpinLock.
void launch(NewFiber created);

}  // namespace fiberio::detail
