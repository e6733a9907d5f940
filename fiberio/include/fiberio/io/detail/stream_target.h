#pragma once

#include <netinet/in.h>

#include <cstdint>
#include <string>

namespace fiberio::detail {

// Which syscalls suit a stream, and what its errors call it.
struct StreamTarget {
  enum class Kind : std::uint8_t {
    tcp,     // A short read means that it is drained, and a close may have to linger.
    socket,  // It takes MSG_DONTWAIT and MSG_NOSIGNAL.
    file,    // It is not a socket, and has O_NONBLOCK, or is a regular file.
    blocking_file,
  };

  [[nodiscard]] bool is_socket() const { return kind == Kind::tcp || kind == Kind::socket; }
  // Returns a function that names the operation and this target, for an error's message.
  [[nodiscard]] auto describe(const char* operation, int fd) const {
    return [this, operation, fd] { return operation + name(fd); };
  }
  [[nodiscard]] std::string name(int fd) const;

  Kind kind;
  bool is_shared = false;  // It was adopted, so other descriptors may use the same socket.
  sockaddr_in6 peer = {};  // Only TCP sets this. It may hold a sockaddr_in.
};

// Returns text such as "127.0.0.1:80" or "[::1]:80".
std::string format_address(const sockaddr_in6& address);

}  // namespace fiberio::detail
