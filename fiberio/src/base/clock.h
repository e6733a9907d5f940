#pragma once

#include <fiberio/runtime/clock.h>

namespace fiberio::detail {

// Whether now() has reached the time. It spares the exact clock if the time is far off, or if this
// thread has already seen it pass.
bool has_passed(TimePoint time);

}  // namespace fiberio::detail
