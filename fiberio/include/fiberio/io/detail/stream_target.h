#pragma once

#include <netinet/in.h>

#include <cstdint>
#include <string>

namespace fiberio::detail {

// Which syscalls suit a stream, and what its errors call it.
struct StreamTarget {
  enum class Kind : std::uint8_t {
    tcp,     // A short read means that it is drained, and a close may have to linger.
    socket,  // Takes MSG_DONTWAIT and MSG_NOSIGNAL.
    file,    // Not a socket. It has O_NONBLOCK, or is a regular file.
    blocking_file,
  };

  Kind kind;
  bool is_shared = false;  // It was adopted, so other descriptors may use the same socket.
  sockaddr_in6 peer = {};  // Or a sockaddr_in; only for TCP.
};

// "127.0.0.1:80" or "[::1]:80".
std::string format_address(const sockaddr_in6& address);

}  // namespace fiberio::detail
