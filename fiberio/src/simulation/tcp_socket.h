#pragma once

// A listener, or one end of a connection. It models what a program can see of TCP, not the
// protocol.
//
// A write puts bytes in the sender's queue. Each end has at most one packet under way, so order is
// kept. When that arrives, it marks bytes in the queue as the receiver's to read: as many as there
// is room for, or fewer if the seed splits them. They count as acknowledged from then on. The end
// of the stream follows the last byte, and a reset follows that.
//
// The errors are Linux's, including that only one call is told of a reset.

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>

#include "simulation/byte_queue.h"
#include "simulation/simulated_socket.h"

namespace fiberio::detail {

class SimulatedTcp final : public SimulatedSocket {
 public:
  SimulatedTcp(Network& network, Node& node, int family)
      : SimulatedSocket(network, node, family, SOCK_STREAM) {}
  ~SimulatedTcp() override;

  IoResult listen() override;
  IoResult accept(std::shared_ptr<OpenFile>& accepted) override;
  IoResult connect(const Address& address) override;
  IoResult send(std::span<const iovec> pieces, const Address* to) override;
  IoResult receive(std::span<char> buffer, Address* from) override;
  IoResult shut_down_writing() override;
  IoResult get_peer_address(Address& address) const override;
  IoResult get_option(int level, int name) override;
  IoResult set_option(int level, int name, int value) override;
  [[nodiscard]] IoResult unread() const override { return {.value = readable()}; }
  [[nodiscard]] IoResult unacknowledged() const override;
  [[nodiscard]] short readiness() const override;
  void close() override;
  void crash() override;

 private:
  // `broken` is after a reset, in either direction, or a failure to connect.
  enum class State : std::uint8_t { fresh, listening, connecting, connected, broken };
  // How far the end of this side's stream has come.
  enum class End : std::uint8_t { none, queued, delivered };

  [[nodiscard]] bool is_open_to(const SocketName* /*from*/) const override {
    return state_ == State::listening;
  }
  [[nodiscard]] std::shared_ptr<SimulatedTcp> share() {
    return std::static_pointer_cast<SimulatedTcp>(shared_from_this());
  }
  [[nodiscard]] History::Place peer_place() const { return route_.destination(); }
  [[nodiscard]] bool can_reach_peer() const { return network_.can_reach(node_, *route_.node); }
  // TCP_CLOSE, in the kernel's words.
  [[nodiscard]] bool is_disconnected() const;
  [[nodiscard]] bool is_writable() const;
  [[nodiscard]] std::size_t readable() const {
    return peer_ != nullptr ? peer_->outgoing_.arrived() : 0;
  }
  [[nodiscard]] std::size_t room_to_receive() const;

  void shake_hands();
  void link_to(const std::shared_ptr<SimulatedTcp>& peer, const Route& route);
  void let_go();

  // Sends a packet, if there is anything for one to do.
  void transmit();
  void send_packet();
  void hold_packet();
  void arrive();
  void deliver();
  [[nodiscard]] std::size_t split(std::size_t count);

  // Breaks the connection from this side. What is on the wire still arrives, and then a reset.
  void abort();
  void fail(int error);
  void leave_peer_to_find_out();

  void keep_alive();
  void probe(int unanswered);
  template <typename Step>
  Network::Action unless_called_off(Step step);

  State state_ = State::fresh;
  std::list<std::shared_ptr<SimulatedTcp>> backlog_;

  Route route_ = {};
  // An open socket keeps its peer, which may have been closed with bytes still to be read. A closed
  // one lets go, and `peer_` is null once the peer is gone.
  SimulatedTcp* peer_ = nullptr;
  std::shared_ptr<SimulatedTcp> kept_peer_;
  bool is_closed_ = false;

  ByteQueue outgoing_;
  End end_ = End::none;
  bool owes_reset_ = false;
  bool has_packet_under_way_ = false;
  bool awaits_reset_ = false;  // The peer has turned a packet away, so more are of no use.
  std::size_t never_delivered_ = 0;

  bool peer_has_ended_ = false;
  TimePoint last_heard_;
  std::uint64_t keepalive_round_ = 0;  // Raising it calls off the probe that is to come.
};

}  // namespace fiberio::detail
