#pragma once

// accept has no flag to keep it from blocking, and a listener's O_NONBLOCK is shared with whoever
// else has it. Even once poll has seen a connection, a rival can take it first, and leave the call
// blocked until the next. So it is made on a thread of its own, which is cancelled if the caller
// stops waiting.

#include <absl/functional/function_ref.h>

#include <fiberio/reactor/detail/fd_context.h>
#include <fiberio/runtime/clock.h>

namespace fiberio::detail {

// For a blocking listener that poll has found ready. accept(listener) makes the syscall. Fails with
// EAGAIN at `end`, and with ENOBUFS if there is no thread to be had.
IoResult accept_on_thread(FdRef listener, absl::FunctionRef<int(int)> accept,
                          TimePoint end = TimePoint::max());

}  // namespace fiberio::detail
