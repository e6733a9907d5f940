// SimulatedTcp's keepalive. Probes that would be answered are not sent, or the clock would run on
// for ever while every fiber waits. A healthy connection looks again when its route changes.

#include "simulation/tcp_socket.h"

namespace fiberio::detail {

// The reference is weak, since the socket may be closed hours before, and holds a buffer.
template <typename Step>
Network::Action SimulatedTcp::unless_called_off(Step step) {
  return [socket = std::weak_ptr(share()), round = keepalive_round_, step] {
    const std::shared_ptr<SimulatedTcp> self = socket.lock();
    if (self != nullptr && self->keepalive_round_ == round) step(*self);
  };
}

void SimulatedTcp::keep_alive() {
  ++keepalive_round_;
  if (options_.keepalive == 0) return;
  const std::chrono::seconds idle(options_.keepalive_idle);
  const TimePoint time = network_.now();
  network_.call_at(Duration(idle - (time - last_heard_) % idle).after(time),
                   unless_called_off([](SimulatedTcp& self) { self.probe(0); }));
}

void SimulatedTcp::probe(int unanswered) {
  if (is_closed_ || is_disconnected()) return;
  if (can_reach_peer()) {
    if (peer_->state_ == State::broken) peer_->abort();
    network_.call_on_change(node_, *route_.node, weak_from_this(),
                            unless_called_off([](SimulatedTcp& self) { self.keep_alive(); }));
  } else if (network_.now() - last_heard_ < std::chrono::seconds(options_.keepalive_idle)) {
    keep_alive();
  } else if (unanswered < options_.keepalive_probes) {
    network_.call_at(
        Duration(std::chrono::seconds(options_.keepalive_interval)).after(network_.now()),
        unless_called_off([unanswered](SimulatedTcp& self) { self.probe(unanswered + 1); }));
  } else {
    network_.history.note({place(), "has had no answer to its probes from @", peer_place()});
    fail(ETIMEDOUT);
  }
}

}  // namespace fiberio::detail
