#pragma once

#include <optional>

#include "hooks/fd/fd_call.h"

namespace fiberio::detail::hooks {

// Does what splice does from a pipe to a blocking socket: sends up to `size` of the bytes that the
// pipe holds, and waits for room meanwhile. Returns nothing if the pipe is empty and has a writer.
std::optional<IoResult> send_from_pipe(FdCall& pipe, FdCall& socket, std::size_t size,
                                       bool has_more);

}  // namespace fiberio::detail::hooks
