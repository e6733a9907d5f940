#pragma once

#include "task/fiber_state.h"

namespace fiberio::detail::hooks {

// Calls libc's fcntl.
int call_fcntl(int fd, int command, void* argument);

// Does fcntl's F_SETLKW or F_OFD_SETLKW for a fiber that may be parked.
int lock_range_on(FiberState& fiber, int fd, int command, void* argument);

}  // namespace fiberio::detail::hooks
