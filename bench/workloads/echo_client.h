#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include <fiberio/net/address.h>

#include "support/polling.h"
#include "support/posix.h"

namespace fiberio::bench {

// Keeps one 64-byte message in flight on each connection, and checks every reply. It polls
// without sleeping, so the server never pays for waking it.
class EchoClient {
 public:
  enum class Mode : std::uint8_t {
    echoed,
    // The server joins connection 0 with 1, 2 with 3 and so on. Each pair has one message in
    // flight, and the end that receives it sends the next.
    relayed,
    connection_per_request,
  };

  EchoClient(const Address& server, int connections, Mode mode = Mode::echoed);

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

  // The connection whose messages arrive on this one.
  [[nodiscard]] std::uint32_t sender_to(std::uint32_t connection) const {
    return mode_ == Mode::relayed ? connection ^ 1 : connection;
  }
  void send_if_any_left(std::uint32_t connection);
  std::span<const epoll_event> poll_until_ready();

  Address server_;
  Mode mode_;
  std::vector<Connection> connections_;
  Epoll epoll_;
  std::int64_t unsent_ = 0;
  Polling polling_;
};

}  // namespace fiberio::bench
