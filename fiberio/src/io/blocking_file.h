#pragma once

// Reads and writes that do not wait, on a pipe, terminal or device that lacks O_NONBLOCK. That flag
// must stay off: it is shared with every duplicate, in other processes too, and stdio and most
// programs lose data when it appears.

#include <fcntl.h>
#include <sys/uio.h>

#include <cstddef>
#include <span>

#include <fiberio/reactor/detail/io_result.h>

namespace fiberio::detail {

// How many bytes a terminal that polls as writable takes without waiting.
inline constexpr std::size_t kRoomInTerminal = 1024;

inline bool is_blocking(int fd) { return (fcntl(fd, F_GETFL) & O_NONBLOCK) == 0; }

// These do what read and writev would with the flag. Writes on one descriptor must not overlap.
IoResult read_without_blocking(int fd, std::span<char> buffer);
IoResult write_without_blocking(int fd, std::span<const iovec> pieces);

}  // namespace fiberio::detail
