#include "workloads/echo_client.h"

#include <sys/socket.h>

#include <utility>

#include "support/require.h"

namespace fiberio::bench {

EchoClient::EchoClient(const Address& server, int connections, Mode mode)
    : server_(server), mode_(mode), connections_(connections) {
  if (mode == Mode::connection_per_request) return;
  for (int i = 0; i < connections; ++i) connect(i);
}

void EchoClient::connect(std::uint32_t connection) {
  UniqueFd& socket = connections_[connection].socket;
  socket = connect_to(server_);
  epoll_.watch(socket, connection);
}

void EchoClient::disconnect(std::uint32_t connection) {
  const UniqueFd socket = std::move(connections_[connection].socket);
  const linger reset = {.l_onoff = 1, .l_linger = 0};
  checked(setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset), "setsockopt");
}

void EchoClient::exchange(std::int64_t requests) {
  unsent_ = requests;
  const std::uint32_t step = mode_ == Mode::relayed ? 2 : 1;
  for (std::uint32_t i = 0; i < connections_.size(); i += step) send_if_any_left(i);
  for (std::int64_t replies = 0; replies < requests;) {
    for (const epoll_event& event : poll_until_ready()) {
      receive(event.data.u32);
      ++replies;
      if (mode_ == Mode::connection_per_request) disconnect(event.data.u32);
      send_if_any_left(event.data.u32);
    }
  }
}

void EchoClient::send(std::uint32_t connection, std::int64_t word) {
  auto& [socket, in_flight] = connections_[connection];
  in_flight.fill(word);
  checked(::send(socket.get(), in_flight.data(), sizeof in_flight, MSG_NOSIGNAL), "send");
}

void EchoClient::receive(std::uint32_t connection) const {
  const UniqueFd& socket = connections_[connection].socket;
  const Message& in_flight = connections_[sender_to(connection)].in_flight;
  Message reply = {};
  const auto size = checked(recv(socket.get(), reply.data(), sizeof reply, MSG_DONTWAIT), "recv");
  require(size > 0, "the echo server hung up");
  require(size == sizeof reply && reply == in_flight, "an echo came back changed");
}

void EchoClient::send_if_any_left(std::uint32_t connection) {
  if (unsent_ == 0) return;
  if (mode_ == Mode::connection_per_request) connect(connection);
  send(connection, unsent_--);
}

std::span<const epoll_event> EchoClient::poll_until_ready() {
  while (true) {
    const auto events = epoll_.poll();
    polling_.note(!events.empty());
    if (!events.empty()) return events;
  }
}

}  // namespace fiberio::bench
