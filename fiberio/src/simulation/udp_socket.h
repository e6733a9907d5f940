#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <string>

#include "simulation/simulated_socket.h"

namespace fiberio::detail {

// Between hosts, each datagram has a delay of its own, and may be lost or come twice. Within a host
// it arrives at once, as on loopback. A send never has to wait.
class SimulatedUdp final : public SimulatedSocket {
 public:
  SimulatedUdp(Network& network, Node& node, int family);

  IoResult connect(const Address& address) override;
  IoResult send(std::span<const iovec> pieces, const Address* to) override;
  IoResult receive(std::span<char> buffer, Address* from) override;
  IoResult get_peer_address(Address& address) const override;
  [[nodiscard]] short readiness() const override;
  void close() override { leave_host(); }
  void crash() override { leave_host(); }

 private:
  struct Datagram {
    SocketName from;
    std::string bytes;
  };

  [[nodiscard]] bool is_open_to(const SocketName* from) const override;
  void launch(const Route& route, std::string bytes);
  void arrive(const Route& route, std::string bytes);
  void take_refusal(const Route& route);

  std::optional<Route> connection_;
  std::deque<Datagram> received_;
  std::size_t room_used_ = 0;
};

}  // namespace fiberio::detail
