#include "workloads/echo_client.h"

#include <sys/socket.h>

#include <thread>
#include <utility>

#include "support/require.h"

namespace fiberio::bench {
namespace {

// In polls and not in time, so that suspending the program does not count as a stall.
constexpr int kMaxEmptyPolls = 50'000'000;

}  // namespace

EchoClient::EchoClient(const Address& server, int connections)
    : server_(server), connections_(connections) {
  for (int i = 0; i < connections; ++i) connect(i);
}

void EchoClient::connect(std::uint32_t connection) {
  UniqueFd& socket = connections_[connection].socket;
  socket = tcp_socket();
  checked(::connect(socket.get(), server_.data(), server_.size()), "connect");
  epoll_.watch(socket, connection);
}

void EchoClient::disconnect(std::uint32_t connection) {
  const UniqueFd socket = std::move(connections_[connection].socket);
  const linger reset = {.l_onoff = 1, .l_linger = 0};
  checked(setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset), "setsockopt");
}

void EchoClient::exchange(std::int64_t requests) {
  unsent_ = requests;
  for (std::uint32_t i = 0; i < connections_.size(); ++i) send_if_any_left(i);
  for (std::int64_t replies = 0; replies < requests;) {
    for (const epoll_event& event : poll_until_ready()) {
      receive(event.data.u32);
      ++replies;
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
  const auto& [socket, in_flight] = connections_[connection];
  Message reply = {};
  const auto size = checked(recv(socket.get(), reply.data(), sizeof reply, MSG_DONTWAIT), "recv");
  require(size > 0, "the echo server hung up");
  require(size == sizeof reply && reply == in_flight, "an echo came back changed");
}

void EchoClient::send_if_any_left(std::uint32_t connection) {
  if (unsent_ > 0) send(connection, unsent_--);
}

std::span<const epoll_event> EchoClient::poll_until_ready() {
  for (int polls = 0; polls < kMaxEmptyPolls; ++polls) {
    if (const auto events = epoll_.poll(); !events.empty()) return events;
    if (shares_cpu_) std::this_thread::yield();
  }
  fail("the echo server stopped answering");
}

}  // namespace fiberio::bench
