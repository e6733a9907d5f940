#pragma once

// The file of a Unix listener, which the kernel leaves behind when the socket closes or its process
// dies. A file is removed only once it is stale, which means that no process has its socket any
// more. So neither a new server, nor a forked child or the parent of a daemon, removes a live one.

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <filesystem>
#include <string_view>

#include <fiberio/reactor/detail/io_result.h>

namespace fiberio::detail {

struct UnixAddress {
  [[nodiscard]] const sockaddr* data() const { return reinterpret_cast<const sockaddr*>(&address); }
  [[nodiscard]] IoResult bind(int fd) const {
    return IoResult::from_syscall(::bind(fd, data(), size));
  }

  sockaddr_un address;
  socklen_t size;
};

// The path must fit. One that starts with '@' is an abstract name.
UnixAddress unix_address(std::string_view path);

class SocketFile {
 public:
  explicit SocketFile(std::string_view path);

  // Binds the socket to the path, in place of a stale file if need be.
  IoResult bind(int fd, const UnixAddress& address);

  // Call this after the socket has closed. It removes only the file that bind made.
  void remove_if_stale() const;

 private:
  std::filesystem::path path_;  // It is absolute, since the program may change its directory.
  struct stat made_ = {};
};

}  // namespace fiberio::detail
