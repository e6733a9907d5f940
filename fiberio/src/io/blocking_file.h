#pragma once

// Reads and writes that do not wait, on a pipe, terminal or device that lacks O_NONBLOCK. That flag
// must stay off: it is shared with every duplicate, in other processes too, and stdio and most
// programs lose data when it appears.

#include <fcntl.h>
#include <sys/uio.h>

#include <span>

#include <fiberio/reactor/detail/io_result.h>
#include <fiberio/reactor/detail/libc.h>

namespace fiberio::detail {

inline bool is_blocking(int fd) { return (kernel->fcntl(fd, F_GETFL) & O_NONBLOCK) == 0; }

// These do what readv and writev would with the flag. Writes on one descriptor must not overlap.
IoResult read_without_blocking(int fd, std::span<const iovec> pieces);
IoResult write_without_blocking(int fd, std::span<const iovec> pieces);

}  // namespace fiberio::detail
