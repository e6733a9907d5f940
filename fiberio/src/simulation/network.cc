#include "simulation/network.h"

namespace fiberio::detail {
namespace {

constexpr std::uint32_t kFirstAddress = 0x0a000001;  // 10.0.0.1

// Returns 0 for an IPv6 host.
std::uint32_t ipv4_of(const in6_addr& host) {
  return IN6_IS_ADDR_V4MAPPED(&host) ? ntohl(host.s6_addr32[3]) : 0;
}

}  // namespace

bool is_loopback(const in6_addr& host) {
  return IN6_IS_ADDR_LOOPBACK(&host) || ipv4_of(host) >> 24 == IN_LOOPBACKNET;
}

bool is_unspecified(const in6_addr& host) {
  return IN6_IS_ADDR_UNSPECIFIED(&host) || (IN6_IS_ADDR_V4MAPPED(&host) && ipv4_of(host) == 0);
}

void Network::add(Node& node) {
  node.address = {htonl(kFirstAddress + static_cast<std::uint32_t>(nodes_.size()))};
  nodes_.push_back(&node);
}

Node* Network::route(Node& from, const in6_addr& host) const {
  if (is_loopback(host) || is_unspecified(host)) return &from;
  const std::uint32_t index = ipv4_of(host) - kFirstAddress;
  return index < nodes_.size() ? nodes_[index] : nullptr;
}

bool Network::can_reach(const Node& from, const Node& to) const {
  return !to.is_silent && !partitions_.contains({&from, &to});
}

bool Network::set_partitioned(const Node& one, const Node& other, bool is_cut) {
  if (partitions_.contains({&one, &other}) == is_cut) return false;
  for (const auto& link : {std::pair(&one, &other), std::pair(&other, &one)}) {
    if (partitions_.erase(link) == 0) partitions_.insert(link);
  }
  note_change();
  return true;
}

void Network::set_silent(Node& node, bool is_silent) {
  node.is_silent = is_silent;
  note_change();
}

void Network::note_change() {
  for (Action& action : std::exchange(on_change_, {})) action();
}

void Network::send(const Node& from, const Node& to, Action arrive) {
  schedule(after_delay(), {.from = &from, .to = &to, .action = std::move(arrive)});
}

void Network::schedule(TimePoint time, Packet packet) {
  if (free_packets_.empty()) {
    free_packets_.push_back(packets_.size());
    packets_.emplace_back();
  }
  agenda_.push({.time = time, .serial = scheduled_++, .packet = free_packets_.back()});
  packets_[free_packets_.back()] = std::move(packet);
  free_packets_.pop_back();
}

void Network::deliver_next() {
  Packet packet = std::move(packets_[agenda_.top().packet]);
  free_packets_.push_back(agenda_.top().packet);
  agenda_.pop();
  if (packet.to == nullptr || can_reach(*packet.from, *packet.to)) return packet.action();
  call_on_change(
      [this, held = std::move(packet)]() mutable { schedule(after_delay(), std::move(held)); });
}

}  // namespace fiberio::detail
