#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <fiberio/net/address.h>

#include "peers/bare_tls.h"
#include "support/posix.h"

namespace fiberio::bench {

// Keeps one message in flight on each connection, and checks every byte of the replies. It polls
// without sleeping, so the server never pays for waking it. It verifies no certificate.
class TlsEchoClient {
 public:
  using Session = std::shared_ptr<SSL_SESSION>;

  TlsEchoClient(const Address& server, std::size_t message_bytes);

  // Adds a connection, which offers the session if there is one. Its first request shakes hands.
  void connect(const Session& session = nullptr);
  // Sends exactly that many requests and takes their replies.
  void exchange(std::int64_t requests);

  // What is left of a connection when the client's state for it has been freed.
  struct Remains {
    UniqueFd socket;
    Session session;
    bool resumed;
  };
  // Gives up the newest connection, without telling the server.
  Remains detach();

 private:
  struct Connection {
    BareTlsStream stream;
    std::string_view unsent = {};
    std::string_view awaited = {};
  };

  std::string_view next_message();
  bool advance(Connection& connection);

  Address server_;
  std::size_t message_bytes_;
  std::string messages_;
  std::size_t started_ = 0;
  SslContext context_ = make_ssl_context(TLS_client_method());
  std::vector<Connection> connections_;
};

}  // namespace fiberio::bench
