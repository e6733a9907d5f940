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
  tell(std::exchange(watchers_[one.address.s_addr][other.address.s_addr], {}));
  tell(std::exchange(watchers_[other.address.s_addr][one.address.s_addr], {}));
  return true;
}

void Network::set_silent(Node& node, bool is_silent) {
  node.is_silent = is_silent;
  for (auto& [from, watchers] : std::exchange(watchers_[node.address.s_addr], {}))
    tell(std::move(watchers));
}

void Network::call_on_change(const Node& from, const Node& to, std::weak_ptr<const void> owner,
                             Action action) {
  std::vector<Watcher>& watchers = watchers_[to.address.s_addr][from.address.s_addr];
  if (watchers.size() == watchers.capacity()) {  // The change may never come.
    std::erase_if(watchers, [](const Watcher& each) { return each.owner.expired(); });
    watchers.reserve(2 * watchers.size());
  }
  watchers.push_back({.owner = std::move(owner), .action = std::move(action)});
}

void Network::tell(std::vector<Watcher> watchers) {
  for (Watcher& watcher : watchers) {
    if (const auto kept = watcher.owner.lock()) watcher.action();
  }
}

void Network::call_at(TimePoint time, Action action) {
  if (free_packets_.empty()) {
    free_packets_.push_back(packets_.size());
    packets_.emplace_back();
  }
  agenda_.push({.time = time, .serial = scheduled_++, .packet = free_packets_.back()});
  packets_[free_packets_.back()] = std::move(action);
  free_packets_.pop_back();
}

void Network::deliver_next() {
  Action packet = std::move(packets_[agenda_.top().packet]);
  free_packets_.push_back(agenda_.top().packet);
  agenda_.pop();
  packet();
}

}  // namespace fiberio::detail
