#include "simulation/simulated_socket.h"

#include <netinet/tcp.h>

#include <algorithm>
#include <array>
#include <climits>
#include <ranges>
#include <vector>

namespace fiberio::detail {
namespace {

// Linux's defaults.
constexpr int kFirstChosenPort = 32768;
constexpr int kChosenPorts = 28232;
constexpr int kLargestBufferRequest = 212992;
constexpr int kSmallestSendBuffer = 4608;
constexpr int kSmallestReceiveBuffer = 2304;

// Whether a socket that is bound to one host takes what is sent to the other.
bool covers(const in6_addr& bound, const in6_addr& host) {
  return IN6_IS_ADDR_UNSPECIFIED(&bound) || IN6_ARE_ADDR_EQUAL(&bound, &host) ||
         (is_unspecified(bound) && IN6_IS_ADDR_V4MAPPED(&host));
}

in6_addr loopback_like(const in6_addr& host) {
  return IN6_IS_ADDR_V4MAPPED(&host) ? mapped({htonl(INADDR_LOOPBACK)}) : in6addr_loopback;
}

}  // namespace

IoResult SimulatedSocket::bind(const Address& address) {
  const SocketName name = SocketName::of(address);
  if (local_.port != 0 || address.data()->sa_family != family_) return IoResult::failure(EINVAL);
  if (network_.route(node_, name.host) != &node_) return IoResult::failure(EADDRNOTAVAIL);
  return clashes_at(name) ? IoResult::failure(EADDRINUSE) : join_host(name);
}

// The library gives every listener SO_REUSEADDR, so connections are never in its way.
bool SimulatedSocket::clashes_at(const SocketName& name) const {
  const auto [first, last] = node_.sockets.equal_range(name.port);
  return std::any_of(first, last, [&](const auto& entry) {
    const SimulatedSocket& other = *entry.second;
    return other.type_ == type_ && other.is_open_to(nullptr) &&
           (covers(other.local_.host, name.host) || covers(name.host, other.local_.host)) &&
           (options_.reuse_port == 0 || other.options_.reuse_port == 0);
  });
}

// Returns 0 if there is none.
std::uint16_t SimulatedSocket::choose_port() const {
  for (int tries = 0; tries < kChosenPorts; ++tries) {
    std::uint16_t& port = node_.last_chosen_port;
    port = port < kFirstChosenPort || port == kFirstChosenPort + kChosenPorts - 1 ? kFirstChosenPort
                                                                                  : port + 1;
    if (!node_.sockets.contains(port)) return port;
  }
  return 0;
}

IoResult SimulatedSocket::join_host(SocketName name) {
  if (name.port == 0) name.port = choose_port();
  if (name.port == 0) return IoResult::failure(EADDRNOTAVAIL);
  local_ = name;
  entry_ = node_.sockets.emplace(name.port, this);
  return {};
}

void SimulatedSocket::leave_host() {
  if (entry_) node_.sockets.erase(*entry_);
  entry_.reset();
}

IoResult SimulatedSocket::find_route(const Address& address, Route& route) {
  if (address.is_ipv6() && family_ != AF_INET6) return IoResult::failure(EAFNOSUPPORT);
  route.to = SocketName::of(address);
  if (is_unspecified(route.to.host)) route.to.host = loopback_like(route.to.host);
  route.node = network_.route(node_, route.to.host);
  if (route.node == nullptr) return IoResult::failure(ENETUNREACH);
  if (is_loopback(local_.host) && route.node != &node_) return IoResult::failure(EINVAL);
  if (local_.port == 0) {
    if (const IoResult joined = join_host(local_); !joined.ok()) return joined;
  }
  route.from = local_;
  if (is_unspecified(local_.host)) {
    route.from.host =
        is_loopback(route.to.host) ? loopback_like(route.to.host) : mapped(node_.address);
  }
  return {};
}

SimulatedSocket* SimulatedSocket::find_receiver(const Route& route) const {
  std::vector<SimulatedSocket*> found;
  const auto [first, last] = route.node->sockets.equal_range(route.to.port);
  for (const auto& [port, socket] : std::ranges::subrange(first, last)) {
    if (socket->type_ != type_ || !socket->is_open_to(&route.from) ||
        !covers(socket->local_.host, route.to.host)) {
      continue;
    }
    if (socket->options_.reuse_port == 0) return socket;
    found.push_back(socket);
  }
  return found.empty() ? nullptr : found[route.from.port % found.size()];
}

Address SimulatedSocket::to_address(const SocketName& name) const {
  const sockaddr_in v4 = {.sin_family = AF_INET,
                          .sin_port = htons(name.port),
                          .sin_addr = {name.host.s6_addr32[3]},
                          .sin_zero = {}};
  const sockaddr_in6 v6 = {.sin6_family = AF_INET6,
                           .sin6_port = htons(name.port),
                           .sin6_flowinfo = 0,
                           .sin6_addr = name.host,
                           .sin6_scope_id = 0};
  return family_ == AF_INET ? Address(reinterpret_cast<const sockaddr*>(&v4), sizeof v4)
                            : Address(reinterpret_cast<const sockaddr*>(&v6), sizeof v6);
}

IoResult SimulatedSocket::get_local_address(Address& address) const {
  address = to_address(local_);
  return {};
}

struct SimulatedSocket::KnownOption {
  int level;
  int name;
  int Options::* value;  // It is null for one that makes no difference here.
  int least = INT_MIN;
  int most = INT_MAX;
};

const SimulatedSocket::KnownOption* SimulatedSocket::find_option(int level, int name) {
  static constexpr auto kKnown = std::to_array<KnownOption>({
      {SOL_SOCKET, SO_SNDBUF, &Options::send_buffer},
      {SOL_SOCKET, SO_RCVBUF, &Options::receive_buffer},
      {SOL_SOCKET, SO_REUSEPORT, &Options::reuse_port},
      {SOL_SOCKET, SO_LINGER, &Options::resets_on_close},
      {SOL_SOCKET, SO_KEEPALIVE, &Options::keepalive},
      {IPPROTO_TCP, TCP_KEEPIDLE, &Options::keepalive_idle, 1, INT16_MAX},
      {IPPROTO_TCP, TCP_KEEPINTVL, &Options::keepalive_interval, 1, INT16_MAX},
      {IPPROTO_TCP, TCP_KEEPCNT, &Options::keepalive_probes, 1, INT8_MAX},
      {IPPROTO_TCP, TCP_NODELAY, &Options::no_delay},
      {SOL_SOCKET, SO_REUSEADDR, nullptr},
      {IPPROTO_IP, IP_PKTINFO, nullptr},
      {IPPROTO_IPV6, IPV6_RECVPKTINFO, nullptr},
      {IPPROTO_IPV6, IPV6_V6ONLY, nullptr},
  });
  for (const KnownOption& known : kKnown) {
    if (known.level == level && known.name == name) return &known;
  }
  return nullptr;
}

IoResult SimulatedSocket::get_option(int level, int name) {
  if (level == SOL_SOCKET) {
    switch (name) {
      case SO_DOMAIN:
        return IoResult::from_syscall(family_);
      case SO_TYPE:
        return IoResult::from_syscall(type_);
      case SO_PROTOCOL:
        return {.value = type_ == SOCK_STREAM ? IPPROTO_TCP : IPPROTO_UDP};
      case SO_ACCEPTCONN:
        return {.value = type_ == SOCK_STREAM && is_open_to(nullptr) ? 1U : 0U};
      case SO_ERROR:
        return IoResult::from_syscall(take_error().error);
      default:
        break;
    }
  }
  const KnownOption* known = find_option(level, name);
  if (known == nullptr || known->value == nullptr) return IoResult::failure(ENOPROTOOPT);
  return {.value = static_cast<unsigned>(options_.*known->value)};
}

IoResult SimulatedSocket::set_option(int level, int name, int value) {
  const KnownOption* known = find_option(level, name);
  if (known == nullptr) return IoResult::failure(ENOPROTOOPT);
  if (value < known->least || value > known->most) return IoResult::failure(EINVAL);
  if (known->value == &Options::send_buffer || known->value == &Options::receive_buffer) {
    const int least = name == SO_SNDBUF ? kSmallestSendBuffer : kSmallestReceiveBuffer;
    value = std::max(least, 2 * std::clamp(value, 0, kLargestBufferRequest));
  }
  if (known->value != nullptr) options_.*known->value = value;
  return {};
}

}  // namespace fiberio::detail
