// An HTTP/1.1 server that greets every valid request, over TLS if it is given a certificate.
// Boost.Beast only parses; the waiting is all fiberio's.

#include <cstddef>
#include <optional>
#include <string>
#include <utility>

#include <absl/flags/flag.h>
#include <absl/strings/str_cat.h>
#include <absl/time/time.h>
#include <boost/beast/http/status.hpp>
#include <boost/beast/http/verb.hpp>

#include <fiberio/net/serve.h>
#include <fiberio/runtime/timeout.h>
#include <fiberio/tls.h>

#include "common/server_main.h"
#include "request_reader.h"

ABSL_FLAG(std::string, certificate, "", "PEM file with the certificate chain; turns TLS on");
ABSL_FLAG(std::string, key, "", "PEM file with the certificate's private key");
ABSL_FLAG(absl::Duration, idle_timeout, absl::Minutes(1),
          "how long a client has for the handshake, and for each request and its response");

namespace {

namespace http = boost::beast::http;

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

std::string response_header(http::status status, std::size_t body_size, bool keep_alive) {
  return absl::StrCat("HTTP/1.1 ", static_cast<int>(status), " ",
                      std::string(http::obsolete_reason(status)),
                      "\r\nContent-Type: text/plain\r\nContent-Length: ", body_size,
                      "\r\nConnection: ", keep_alive ? "keep-alive" : "close", "\r\n\r\n");
}

std::string greeting(http::verb method, bool keep_alive) {
  const std::string body = "Hello, world!\n";
  return response_header(http::status::ok, body.size(), keep_alive) +
         (method == http::verb::head ? "" : body);
}

// A refusal has no body, because a request that could not be parsed may have been a HEAD.
std::string refusal(http::status status) {
  return response_header(status, /*body_size=*/0, /*keep_alive=*/false);
}

// Clients vanish and fall silent all the time, so neither is reported.
void converse(fiberio::Stream& stream, const Settings& settings) {
  example::RequestReader reader(stream, settings.tls ? "https" : "http");
  for (bool keep_alive = true; keep_alive;) {
    // For the whole request, so that a byte now and then does not hold the connection.
    const fiberio::Timeout timeout(settings.idle_timeout);
    const std::optional<http::status> status = reader.next();
    if (!status) return;
    const bool valid = status == http::status::ok;
    keep_alive = valid && reader.keep_alive();
    const std::string response =
        valid ? greeting(reader.request().method(), keep_alive) : refusal(*status);
    if (!stream.write_all(response).ok()) return;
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
