#pragma once

#include <cstdint>
#include <string_view>

namespace fiberio::detail::hooks {

enum class FileKind : std::uint8_t {
  storage,  // A regular file, a directory or a block device. The files in /proc count too.
  socket,
  pipe,
  memory_device,  // /dev/null, /dev/random and the like, for which nobody ever waits.
  kernel_log,     // /dev/kmsg, whose readers wait and whose writers do not.
  device,         // Any other, such as a terminal.
  anonymous,      // An eventfd, an epoll set and the like.
};

// If fstat fails it says storage, so that the caller's own call is made, and reports the error.
FileKind kind_of_file(int fd);

// Whether the kernel calls an anonymous file by this name, such as "[eventfd]". Without /proc, the
// answer is `if_unknown`.
bool is_anonymous_file(int fd, std::string_view name, bool if_unknown);

}  // namespace fiberio::detail::hooks
