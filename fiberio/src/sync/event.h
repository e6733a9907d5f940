#pragma once

#include <fiberio/sync/event.h>

namespace fiberio::detail {

// Waits for a setter that refers to the caller's frame. Nothing ends the wait early or unwinds it,
// not even a simulation that has failed.
void wait_uninterruptibly(Event& event);

}  // namespace fiberio::detail
