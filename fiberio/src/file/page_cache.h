#pragma once

// What a worker can do to a file without waiting for a disk or a server. Each call here gives up
// whenever it is not sure, even on an error, and the caller then takes the way that may block.

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include <fiberio/reactor/detail/io_result.h>
#include <fiberio/reactor/detail/unique_fd.h>

namespace fiberio::detail {

// Where a file lives. On the first two, opening it by a cached path, fstat and closing it after
// reads do not wait. On NFS or FUSE any of those may ask a server, and so on an overlay too.
enum class Storage : std::uint8_t { disk, memory, other };

struct OpenedFile {
  UniqueFd fd;
  Storage storage = Storage::other;  // That includes all that is not a regular file.
  std::uint64_t size = 0;  // It is a guess: the file may have grown, or been replaced meanwhile.
};

// Describes a file that has just been opened, and remembers its file system for open_cached. This
// one may block.
OpenedFile examine(UniqueFd fd);

// Opens a regular file for reading, with O_NONBLOCK. The descriptor is empty if it gives up.
OpenedFile open_cached(const char* path);

// Reads some bytes, or none at the end of the file. Returns kWouldBlock if it gives up.
IoResult read_cached(int fd, Storage storage, std::span<char> buffer, off_t offset);

// Whether all of those bytes can be read at once. `size` is not zero.
bool is_cached(int fd, Storage storage, off_t offset, std::size_t size);

}  // namespace fiberio::detail
