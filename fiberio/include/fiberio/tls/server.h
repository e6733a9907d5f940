#pragma once

#include <concepts>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <fiberio/tls/identity.h>
#include <fiberio/tls/tls_stream.h>

namespace fiberio::detail {
struct TlsConfig;
}

namespace fiberio::tls {

// NOLINTBEGIN(readability-redundant-member-init): these let callers name only some fields.
struct ServerOptions {
  // A client gets the first whose subjectAltName has the name in its SNI, or else the first of all.
  std::vector<Identity> identities = {};
  // In order of preference. A client that offers only others is refused.
  std::vector<std::string> alpn = {};
  // If given, each client must have a certificate from these authorities. It is read as a client's
  // ca_file is.
  std::string client_ca_file = {};
};
// NOLINTEND(readability-redundant-member-init)

// Settings for any number of connections. Cheap to copy, and safe on any thread.
class Server {
 public:
  // Reads the files on the calling thread. Fails with kInvalidArgument, naming the file and cause.
  static absl::StatusOr<Server> create(const ServerOptions& options);

  // Waits for as long as the client takes, so put a Timeout around it. On failure the transport is
  // closed.
  template <std::derived_from<Stream> Transport>
  absl::StatusOr<TlsStream> handshake(Transport transport) const {
    return handshake(std::make_unique<Transport>(std::move(transport)));
  }
  absl::StatusOr<TlsStream> handshake(std::unique_ptr<Stream> transport) const;

 private:
  explicit Server(std::shared_ptr<const detail::TlsConfig> config) : config_(std::move(config)) {}

  std::shared_ptr<const detail::TlsConfig> config_;
};

}  // namespace fiberio::tls
