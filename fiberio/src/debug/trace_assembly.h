#pragma once

#include <span>

#include <fiberio/debug/trace.h>

#include "debug/recorder.h"

namespace fiberio::detail {

// Pairs the events up into turns, and links each wakeup to the turns on either side of it. There is
// a buffer for each worker, and last the one for other threads.
debug::Trace assemble_trace(std::span<const EventBuffer> buffers, TraceMoment start,
                            TraceMoment end);

}  // namespace fiberio::detail
