#pragma once

// Reads and writes that do not wait, on a pipe, terminal or device that lacks O_NONBLOCK. That flag
// must stay off: it is shared with every duplicate, in other processes too, and stdio and most
// programs lose data when it appears.

#include <fcntl.h>
#include <sys/uio.h>

#include <cstddef>
#include <span>

namespace fiberio::detail {

// What a terminal that polls as writable takes without waiting.
inline constexpr std::size_t kRoomInTerminal = 1024;

inline bool is_blocking(int fd) { return (fcntl(fd, F_GETFL) & O_NONBLOCK) == 0; }

// As read and writev would be with the flag: the count, or -1 with errno set. Writes on one
// descriptor must not overlap.
ssize_t read_without_blocking(int fd, std::span<char> buffer);
ssize_t write_without_blocking(int fd, std::span<const iovec> pieces);

}  // namespace fiberio::detail
