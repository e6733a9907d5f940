#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

namespace fiberio {

// An IPv4 or IPv6 address with a port.
class Address {
 public:
  Address() = default;
  Address(const sockaddr* address, socklen_t size);

  // Reads "127.0.0.1:80", "[::1]:80" or "[fe80::1%eth0]:80"; ":80" is every IPv4 interface. Stray
  // spaces do not matter. Fails with kInvalidArgument, naming the cause, and for a host name.
  static absl::StatusOr<Address> parse(std::string_view host_and_port);

  [[nodiscard]] bool is_ipv6() const { return storage_.sin6_family == AF_INET6; }
  [[nodiscard]] std::uint16_t port() const;
  // In the form that parse reads.
  [[nodiscard]] std::string to_string() const;
  // An IPv4 address equals its mapped IPv6 form, ::ffff:a.b.c.d.
  bool operator==(const Address& other) const;

  // For syscalls.
  [[nodiscard]] const sockaddr* data() const {
    return reinterpret_cast<const sockaddr*>(&storage_);
  }
  [[nodiscard]] socklen_t size() const {
    return is_ipv6() ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
  }

 private:
  friend class TcpStream;
  friend class UdpSocket;
  sockaddr_in6 storage_ = {};  // Or a sockaddr_in.
  in6_addr answer_from_ = {};  // For a datagram's sender: which of this machine's hosts it asked.
};

// As Address::parse, but it also looks names up, with getaddrinfo on another thread. The result is
// not empty. Fails with kNotFound for a name that does not exist, kUnavailable if the lookup fails,
// or by interruption, in which case the lookup is left to end by itself. Calls for one name share a
// lookup. At most 64 lookups run at once in a process; more wait their turn.
absl::StatusOr<std::vector<Address>> resolve(std::string_view host_and_port);

namespace detail {

// An IPv4 host comes in its mapped form, ::ffff:a.b.c.d.
in6_addr host_of(const Address& address);
in6_addr mapped(in_addr host);

}  // namespace detail
}  // namespace fiberio
