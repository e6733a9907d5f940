// An HTTP/1.1 server on Boost.Beast that greets every valid request and echoes WebSocket messages,
// over TLS if it is given a certificate. Beast's synchronous calls park the fiber.

#include <optional>
#include <string>
#include <utility>

#include <absl/flags/flag.h>
#include <absl/time/time.h>
#include <boost/beast/http/write.hpp>
#include <boost/beast/websocket/stream.hpp>

#include <fiberio/asio/asio_stream.h>
#include <fiberio/net/serve.h>
#include <fiberio/runtime/timeout.h>
#include <fiberio/tls.h>

#include "common/server_main.h"
#include "request_reader.h"
#include "response.h"

ABSL_FLAG(std::string, certificate, "", "PEM file with the certificate chain; turns TLS on");
ABSL_FLAG(std::string, key, "", "PEM file with the certificate's private key");
ABSL_FLAG(
    absl::Duration, idle_timeout, absl::Minutes(1),
    "how long a client has for the handshake, and for each request or message and its answer");

namespace {

namespace beast = boost::beast;
namespace http = beast::http;

struct Settings {
  fiberio::Duration idle_timeout;
  std::optional<fiberio::tls::Server> tls;
};

absl::StatusOr<Settings> make_settings() {
  const fiberio::Duration timeout = absl::ToChronoNanoseconds(absl::GetFlag(FLAGS_idle_timeout));
  const fiberio::tls::Identity identity = {.certificate_file = absl::GetFlag(FLAGS_certificate),
                                           .key_file = absl::GetFlag(FLAGS_key)};
  if (identity.certificate_file.empty() != identity.key_file.empty()) {
    return absl::InvalidArgumentError("--certificate and --key go together");
  }
  if (identity.certificate_file.empty()) return Settings{timeout, std::nullopt};
  auto tls =
      fiberio::tls::Server::create({.identities = {identity}, .alpn = {"http/1.1", "http/1.0"}});
  if (!tls.ok()) return tls.status();
  return Settings{timeout, *std::move(tls)};
}

// Beast answers pings and the closing handshake, and refuses what breaks the protocol.
void echo_messages(fiberio::Stream& stream, const http::request<http::string_body>& upgrade,
                   fiberio::Timeout& timeout, const Settings& settings) {
  beast::websocket::stream<fiberio::AsioStream, /*deflateSupported=*/false> socket(stream);
  socket.read_message_max(example::RequestReader::kMaxBodyBytes);
  socket.auto_fragment(false);
  beast::error_code error;
  socket.accept(upgrade, error);
  while (!error) {
    timeout.reset(settings.idle_timeout);
    beast::flat_buffer message;
    socket.read(message, error);
    socket.text(socket.got_text());
    if (!error) socket.write(message.data(), error);
  }
}

// Clients vanish and fall silent all the time, so neither is reported.
void converse(fiberio::Stream& stream, const Settings& settings) {
  example::RequestReader reader(stream, settings.tls ? "https" : "http");
  fiberio::AsioStream output(stream);
  beast::error_code error;
  for (bool keep_alive = true; keep_alive && !error;) {
    // For the whole request, so that a byte now and then does not hold the connection.
    fiberio::Timeout timeout(settings.idle_timeout);
    const std::optional<http::status> status = reader.next();
    if (!status) return;
    if (status == http::status::ok && reader.is_upgrade()) {
      stream.unread(reader.read_ahead());
      return echo_messages(stream, reader.request(), timeout, settings);
    }
    keep_alive = status == http::status::ok && reader.keep_alive();
    auto response = example::make_response(*status, reader.request(), keep_alive);
    http::write(output, response, error);
  }
}

absl::StatusOr<fiberio::tls::TlsStream> handshake(fiberio::TcpStream client,
                                                  const Settings& settings) {
  const fiberio::Timeout timeout(settings.idle_timeout);
  return settings.tls->handshake(std::move(client));
}

absl::Status run(fiberio::TcpListener& listener, Settings& settings) {
  const auto handle = [&](fiberio::TcpStream client) {
    if (!settings.tls) {
      converse(client, settings);
      return absl::OkStatus();
    }
    auto secure = handshake(std::move(client), settings);
    if (!secure.ok()) return secure.status();
    converse(*secure, settings);
    secure->close();  // Unlike destruction, this tells the client that nothing was cut off.
    return absl::OkStatus();
  };
  return fiberio::serve(listener, handle).status();
}

}  // namespace

int main(int argc, char** argv) {
  return example::server_main(argc, argv, "answers each HTTP request with a greeting", run,
                              make_settings);
}
