#pragma once

// What lies between the hosts: their addresses, the partitions, and the packets that are under way.
// A packet is a function to call on its arrival, and the sockets give it its meaning.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <queue>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <absl/functional/any_invocable.h>

#include <fiberio/net/address.h>
#include <fiberio/testing.h>

#include "simulation/faults.h"
#include "simulation/history.h"

namespace fiberio::detail {

class SimulatedSocket;

// A host, as the network knows it. It has an IPv4 address, and loopback in both families.
struct Node {
  explicit Node(std::string host_name) : name(std::move(host_name)) {}

  [[nodiscard]] History::Place place(std::uint16_t port = 0) const { return {name.c_str(), port}; }

  const std::string name;
  in_addr address = {};
  bool is_silent = false;  // It is down, and does not even answer with a reset.
  std::multimap<std::uint16_t, SimulatedSocket*> sockets;  // Those that have a port, by port.
  std::uint16_t last_chosen_port = 0;
};

// The hosts in these calls are as host_of gives them.
bool is_loopback(const in6_addr& host);
bool is_unspecified(const in6_addr& host);

class Network {
 public:
  using Action = absl::AnyInvocable<void()>;

  Network(const testing::NetworkFaults& chosen, const TimePoint& clock, Faults& run_faults,
          History& run_history)
      : options(chosen), faults(run_faults), history(run_history), clock_(clock) {}

  // Gives the node its address.
  void add(Node& node);
  // The node that `from` reaches under that address, or null.
  [[nodiscard]] Node* route(Node& from, const in6_addr& host) const;
  [[nodiscard]] bool can_reach(const Node& from, const Node& to) const;

  // Returns false if it was so already.
  bool set_partitioned(const Node& one, const Node& other, bool is_cut);
  void set_silent(Node& node, bool is_silent);

  void call_at(TimePoint time, Action action);
  // Calls it once, when next `to` crashes or starts, or a partition between the two begins or ends.
  // If `owner` is gone by then, so is the call.
  void call_on_change(const Node& from, const Node& to, std::weak_ptr<const void> owner,
                      Action action);
  [[nodiscard]] TimePoint after_delay() {
    return Duration(faults.delay(options.longest_delay)).after(clock_);
  }
  [[nodiscard]] TimePoint now() const { return clock_; }

  // These are for the scheduler.
  [[nodiscard]] TimePoint next_event() const {
    return agenda_.empty() ? TimePoint::max() : agenda_.top().time;
  }
  void deliver_due() {
    while (!agenda_.empty() && agenda_.top().time <= clock_) deliver_next();
  }

  const testing::NetworkFaults options;
  Faults& faults;
  History& history;

 private:
  struct Watcher {
    std::weak_ptr<const void> owner;
    Action action;
  };
  struct Scheduled {
    auto operator<=>(const Scheduled&) const = default;

    TimePoint time;
    std::uint64_t serial;
    std::size_t packet;  // Its index, which is much quicker to move about a heap.
  };

  void deliver_next();
  static void tell(std::vector<Watcher> watchers);

  const TimePoint& clock_;
  std::vector<Node*> nodes_;
  std::set<std::pair<const Node*, const Node*>> partitions_;  // Each is there both ways round.
  std::priority_queue<Scheduled, std::vector<Scheduled>, std::greater<>> agenda_;
  std::vector<Action> packets_;
  std::vector<std::size_t> free_packets_;
  std::uint64_t scheduled_ = 0;
  // By the address of `to` and then of `from`, since an order of pointers would not replay.
  std::map<in_addr_t, std::map<in_addr_t, std::vector<Watcher>>> watchers_;
};

}  // namespace fiberio::detail
