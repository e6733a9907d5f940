#include "simulation/udp_socket.h"

#include <cstdint>
#include <utility>

namespace fiberio::detail {
namespace {

constexpr std::size_t kLargestOverIpv4 = 65507;
constexpr std::size_t kLargestOverIpv6 = 65527;
constexpr int kDefaultUdpBuffer = 212992;
// Linux charges a buffer about this much for a datagram, besides its bytes.
constexpr std::size_t kDatagramOverhead = 768;

// The library never sets SO_BROADCAST, without which Linux refuses these.
bool is_broadcast(const Address& address) {
  constexpr std::uint32_t kLoopbackBroadcast = 0x7fffffff;  // 127.255.255.255
  const in6_addr host = host_of(address);
  const std::uint32_t ipv4 = ntohl(host.s6_addr32[3]);
  return IN6_IS_ADDR_V4MAPPED(&host) && (ipv4 == INADDR_BROADCAST || ipv4 == kLoopbackBroadcast);
}

}  // namespace

SimulatedUdp::SimulatedUdp(Network& network, Node& node, int family)
    : SimulatedSocket(network, node, family, SOCK_DGRAM) {
  options_.send_buffer = options_.receive_buffer = kDefaultUdpBuffer;
}

bool SimulatedUdp::is_open_to(const SocketName* from) const {
  return from == nullptr || !connection_ || connection_->to == *from;
}

IoResult SimulatedUdp::connect(const Address& address) {
  if (is_broadcast(address)) return IoResult::failure(EACCES);
  Route route = {};
  if (const IoResult found = find_route(address, route); !found.ok()) return found;
  local_ = route.from;
  connection_ = route;
  return {};
}

IoResult SimulatedUdp::get_peer_address(Address& address) const {
  if (!connection_) return IoResult::failure(ENOTCONN);
  address = to_address(connection_->to);
  return {};
}

IoResult SimulatedUdp::send(std::span<const iovec> pieces, const Address* to) {
  if (to == nullptr && !connection_) return IoResult::failure(EDESTADDRREQ);
  if (to != nullptr && to->port() == 0) return IoResult::failure(EINVAL);
  if (to != nullptr && is_broadcast(*to)) return IoResult::failure(EACCES);
  Route route = connection_.value_or(Route());
  if (const IoResult found = to != nullptr ? find_route(*to, route) : IoResult(); !found.ok())
    return found;
  const std::size_t most =
      IN6_IS_ADDR_V4MAPPED(&route.to.host) ? kLargestOverIpv4 : kLargestOverIpv6;
  std::string bytes;
  for (const iovec& piece : pieces) {
    if (piece.iov_len > most - bytes.size()) return IoResult::failure(EMSGSIZE);
    bytes.append(static_cast<const char*>(piece.iov_base), piece.iov_len);
  }
  if (error_ != 0) return take_error();

  const IoResult sent = {.value = bytes.size()};
  const History::Place destination = route.destination();
  if (route.node == &node_) {
    arrive(route, std::move(bytes));
  } else if (!network_.can_reach(node_, *route.node) ||
             network_.faults.strikes(Fault::Kind::loss, network_.options.loss_chance)) {
    network_.history.note(
        {place(), "sends @ a datagram of # bytes, which is lost", destination, sent.value});
  } else {
    if (network_.faults.strikes(Fault::Kind::duplicate, network_.options.duplicate_chance))
      launch(route, bytes);
    launch(route, std::move(bytes));
  }
  return sent;
}

void SimulatedUdp::launch(const Route& route, std::string bytes) {
  network_.call_at(network_.after_delay(),
                   [this, alive = shared_from_this(), route, bytes = std::move(bytes)]() mutable {
                     if (network_.can_reach(node_, *route.node)) arrive(route, std::move(bytes));
                   });
}

// This is the sender's function, though it runs at the other end.
void SimulatedUdp::arrive(const Route& route, std::string bytes) {
  const auto note = [&](const char* text) {
    network_.history.note({route.destination(), text, place(), bytes.size()});
  };
  auto* receiver = static_cast<SimulatedUdp*>(find_receiver(route));
  if (receiver == nullptr) {
    note("refuses a datagram of # bytes from @");
    if (route.node == &node_) return take_refusal(route);
    return network_.call_at(network_.after_delay(), [this, alive = shared_from_this(), route] {
      if (network_.can_reach(*route.node, node_)) take_refusal(route);
    });
  }
  if (std::cmp_greater(receiver->room_used_, receiver->options_.receive_buffer)) {
    return note("has no room for a datagram of # bytes from @");
  }
  note("receives a datagram of # bytes from @");
  receiver->room_used_ += bytes.size() + kDatagramOverhead;
  receiver->received_.push_back({.from = route.from, .bytes = std::move(bytes)});
  receiver->notify(POLLIN);
}

// Only a connected socket is told.
void SimulatedUdp::take_refusal(const Route& route) {
  if (!connection_ || connection_->to != route.to) return;
  error_ = ECONNREFUSED;
  notify(POLLERR);
}

IoResult SimulatedUdp::receive(std::span<char> buffer, Address* from) {
  if (error_ != 0) return take_error();
  if (received_.empty()) return kWouldBlock;
  const Datagram datagram = std::move(received_.front());
  received_.pop_front();
  room_used_ -= datagram.bytes.size() + kDatagramOverhead;
  datagram.bytes.copy(buffer.data(), buffer.size());
  if (from != nullptr) *from = to_address(datagram.from);
  return {.value = datagram.bytes.size()};
}

short SimulatedUdp::readiness() const {
  return static_cast<short>(POLLOUT | (received_.empty() ? 0 : POLLIN) |
                            (error_ != 0 ? POLLERR : 0));
}

}  // namespace fiberio::detail
