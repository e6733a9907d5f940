#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include <fiberio/net/address.h>

#include "support/placement.h"
#include "support/posix.h"

namespace fiberio::bench {

// Keeps one 64-byte message in flight on each connection, and checks every reply. It polls
// without sleeping, so the server never pays for waking it.
class EchoClient {
 public:
  EchoClient(const Address& server, int connections);

  [[nodiscard]] std::int64_t connections() const { return std::ssize(connections_); }

  // Sends exactly that many requests and takes their replies. Ends the process if they stop coming.
  void exchange(std::int64_t requests);

  // For a caller that sends at its own pace. A request is `word`, repeated. The key of a reply's
  // event is its connection.
  void send(std::uint32_t connection, std::int64_t word);
  void receive(std::uint32_t connection) const;
  // disconnect resets the connection, so that its port is not tied up in TIME_WAIT.
  void disconnect(std::uint32_t connection);
  void connect(std::uint32_t connection);
  Epoll& epoll() { return epoll_; }

 private:
  using Message = std::array<std::int64_t, 8>;

  struct Connection {
    UniqueFd socket{-1};
    Message in_flight = {};
  };

  void send_if_any_left(std::uint32_t connection);
  std::span<const epoll_event> poll_until_ready();

  Address server_;
  std::vector<Connection> connections_;
  Epoll epoll_;
  std::int64_t unsent_ = 0;
  bool shares_cpu_ = has_one_cpu();
};

}  // namespace fiberio::bench
