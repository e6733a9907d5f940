#include <arpa/inet.h>

#include <algorithm>
#include <cstring>

#include <fiberio/io/detail/stream_target.h>
#include <fiberio/net/address.h>

#include "net/endpoint.h"

namespace fiberio {

Address::Address(const sockaddr* address, socklen_t size) {
  std::memcpy(&storage_, address, std::min<std::size_t>(size, sizeof storage_));
}

absl::StatusOr<Address> Address::parse(std::string_view host_and_port) {
  const absl::StatusOr<detail::Endpoint> endpoint = detail::Endpoint::parse(host_and_port);
  if (!endpoint.ok()) return endpoint.status();
  if (const auto& numeric = endpoint->numeric) return *numeric;
  return detail::bad_address(host_and_port, "the host is not a numeric IPv4 or IPv6 address");
}

// Both kinds keep the port in the same place.
std::uint16_t Address::port() const { return ntohs(storage_.sin6_port); }

std::string Address::to_string() const { return detail::format_address(storage_); }

bool Address::operator==(const Address& other) const {
  const auto zone_of = [](const Address& each) {
    return each.is_ipv6() ? each.storage_.sin6_scope_id : 0;
  };
  return port() == other.port() && zone_of(*this) == zone_of(other) &&
         std::ranges::equal(detail::host_of(*this).s6_addr, detail::host_of(other).s6_addr);
}

}  // namespace fiberio
