#include <arpa/inet.h>

#include <array>
#include <cstring>

#include <absl/strings/str_cat.h>

#include <fiberio/io/detail/stream_target.h>

namespace fiberio::detail {

std::string format_address(const sockaddr_in6& address) {
  std::array<char, INET6_ADDRSTRLEN> host = {};
  if (address.sin6_family == AF_INET6) {
    inet_ntop(AF_INET6, &address.sin6_addr, host.data(), host.size());
    const std::string zone =
        address.sin6_scope_id != 0 ? absl::StrCat("%", address.sin6_scope_id) : "";
    return absl::StrCat("[", host.data(), zone, "]:", ntohs(address.sin6_port));
  }
  sockaddr_in v4 = {};
  std::memcpy(&v4, &address, sizeof v4);
  inet_ntop(AF_INET, &v4.sin_addr, host.data(), host.size());
  return absl::StrCat(host.data(), ":", ntohs(v4.sin_port));
}

std::string StreamTarget::name(int fd) const {
  return kind == Kind::tcp ? format_address(peer) : absl::StrCat("descriptor ", fd);
}

}  // namespace fiberio::detail
