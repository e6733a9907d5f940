#pragma once

// Closing a TCP connection without losing what was written to it.
//
// The kernel goes on sending after close(2), but only until the peer says anything. Input that lies
// unread, or that comes later, makes it reset the connection and drop the rest. So the socket is
// kept open for a while: it sends its end, discards what comes, and waits for one of these:
//
//   - The peer's end. No input can follow that, so the kernel can be left to deliver the rest.
//   - The acknowledgement of every byte. If the last transfer was a write, the peer may still be
//     working through it, and would give up on finding that it cannot answer. So it gets a second
//     more to end.
//   - A limit, for a peer that takes nothing or never ends.
//
// A socket that another descriptor or process may be using is neither shut down nor read, only kept
// open.

#include <cstddef>

#include <absl/status/status.h>

#include <fiberio/io/detail/stream_target.h>
#include <fiberio/reactor/detail/fd_context.h>

namespace fiberio::detail {

// Closes the connection. The wait goes on in the background. exit waits for it, and so does the
// caller's runtime.
void close_connection(FdRef ref, const StreamTarget& target) noexcept;

// Waits, and says whether the peer has acknowledged every byte. The caller holds the write lock.
absl::Status finish_connection(FdRef ref, const StreamTarget& target);

// Whether that status says that the peer had closed in good order, and missed only the last
// `bytes`.
bool missed_at_most(const absl::Status& status, std::size_t bytes);

}  // namespace fiberio::detail
