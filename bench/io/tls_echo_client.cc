#include "io/tls_echo_client.h"

#include <fcntl.h>

#include <array>
#include <optional>
#include <utility>

#include "support/pattern.h"
#include "support/polling.h"
#include "support/require.h"

namespace fiberio::bench {
namespace {

// Each message starts one word further into the pattern, so that a reply to another one shows.
constexpr std::size_t kDistinctMessages = 1021;

}  // namespace

TlsEchoClient::TlsEchoClient(const Address& server, std::size_t message_bytes)
    : server_(server),
      message_bytes_(message_bytes),
      messages_(pattern(message_bytes + 8 * kDistinctMessages)) {
  // The usual key exchange. Some systems prefer P-384, whose cost would hide all else in a
  // handshake.
  require(SSL_CTX_set1_groups_list(context_.get(), "X25519") == 1, "OpenSSL has no X25519");
}

void TlsEchoClient::connect(const Session& session) {
  UniqueFd socket = connect_to(server_);
  checked(fcntl(socket.get(), F_SETFL, O_NONBLOCK), "fcntl");
  connections_.push_back({BareTlsStream(context_, std::move(socket), SSL_set_connect_state)});
  if (session) SSL_set_session(connections_.back().stream.ssl(), session.get());
}

void TlsEchoClient::exchange(std::int64_t requests) {
  Polling polling;
  for (std::int64_t unstarted = requests, replies = 0; replies < requests;) {
    for (Connection& connection : connections_) {
      if (connection.awaited.empty()) {
        if (unstarted == 0) continue;
        --unstarted;
        connection.unsent = connection.awaited = next_message();
      }
      polling.note(advance(connection));
      if (connection.awaited.empty()) ++replies;
    }
  }
}

TlsEchoClient::Remains TlsEchoClient::detach() {
  BareTlsStream stream = std::move(connections_.back().stream);
  connections_.pop_back();
  SSL* ssl = stream.ssl();
  // Otherwise OpenSSL takes the connection for a broken one, and will not resume its session.
  SSL_set_shutdown(ssl, SSL_SENT_SHUTDOWN);
  return {.socket = std::move(stream).take_socket(),
          .session = Session(SSL_get1_session(ssl), SSL_SESSION_free),
          .resumed = SSL_session_reused(ssl) == 1};
}

std::string_view TlsEchoClient::next_message() {
  return std::string_view(messages_).substr(8 * (started_++ % kDistinctMessages), message_bytes_);
}

// Writes or reads what it can without waiting, and returns whether that was anything.
bool TlsEchoClient::advance(Connection& connection) {
  auto& [stream, unsent, awaited] = connection;
  if (!unsent.empty()) {
    if (const std::optional<std::size_t> size = stream.write(unsent)) {
      require(*size == unsent.size(), "the TLS server hung up");
      unsent = {};
      return true;
    }
    if (SSL_is_init_finished(stream.ssl()) == 0) return false;
  }

  const std::size_t awaited_before = awaited.size();
  std::array<char, BareTlsStream::kRecordBytes> buffer;
  while (!awaited.empty()) {
    const std::optional<std::size_t> size = stream.read(buffer);
    if (!size) break;
    require(*size > 0, "the TLS server hung up");
    require(awaited.starts_with(std::string_view(buffer.data(), *size)),
            "an echo came back changed");
    awaited.remove_prefix(*size);
  }
  return awaited.size() < awaited_before;
}

}  // namespace fiberio::bench
