#include <arpa/inet.h>

#include <algorithm>
#include <cstring>

#include <fiberio/io/detail/stream_target.h>
#include <fiberio/net/address.h>

namespace fiberio {

Address::Address(const sockaddr* address, socklen_t size) {
  std::memcpy(&storage_, address, std::min<std::size_t>(size, sizeof storage_));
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

in6_addr detail::mapped(in_addr host) {
  in6_addr result = {};
  result.s6_addr16[5] = UINT16_MAX;
  result.s6_addr32[3] = host.s_addr;
  return result;
}

in6_addr detail::host_of(const Address& address) {
  sockaddr_in6 v6 = {};
  sockaddr_in v4 = {};
  std::memcpy(address.is_ipv6() ? static_cast<void*>(&v6) : &v4, address.data(), address.size());
  return address.is_ipv6() ? v6.sin6_addr : mapped(v4.sin_addr);
}

}  // namespace fiberio
