#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fiberio/tls/identity.h>
#include <fiberio/tls/tls_stream.h>

namespace fiberio::detail {
struct TlsConfig;
}

namespace fiberio::tls {

// NOLINTBEGIN(readability-redundant-member-init): these let callers name only some fields.
struct ClientOptions {
  // PEM, DER or PKCS#12. Each certificate in it, a root or not, is trusted, and the system's
  // authorities are not. Revocation lists in it are ignored.
  std::string ca_file = {};
  std::vector<std::string> alpn = {};  // Protocols to offer.
  std::optional<Identity> identity = {};
  // Accepts any certificate, so anybody on the path can read and change the traffic.
  bool insecure_skip_verify = false;
};
// NOLINTEND(readability-redundant-member-init)

// Settings for any number of connections. Cheap to copy, and safe on any thread.
//
// It and its copies share a cache of up to 256 sessions, and resume one with the host that it came
// from, for two hours or until a certificate expires. TLS 1.3 sends sessions after the handshake,
// so only a connection that is read from leaves any.
class Client {
 public:
  // Reads the files on the calling thread. Fails with kInvalidArgument, naming the file and cause.
  static absl::StatusOr<Client> create(const ClientOptions& options = {});

  // TcpStream::connect, then handshake with that host. Each port has its own sessions.
  absl::StatusOr<TlsStream> connect(std::string_view host_and_port) const;

  // `host` is a name, sent as SNI, or a numeric address. Fails with kUnauthenticated unless the
  // server's chain is trusted and its certificate has that host in its subjectAltName; the common
  // name (CN) does not count. On failure the transport is closed.
  template <std::derived_from<Stream> Transport>
  absl::StatusOr<TlsStream> handshake(Transport transport, std::string_view host) const {
    return handshake(std::make_unique<Transport>(std::move(transport)), host);
  }
  absl::StatusOr<TlsStream> handshake(std::unique_ptr<Stream> transport,
                                      std::string_view host) const;

 private:
  explicit Client(std::shared_ptr<const detail::TlsConfig> config) : config_(std::move(config)) {}

  // `port` is empty if it is unknown.
  absl::StatusOr<TlsStream> handshake(std::unique_ptr<Stream> transport, std::string_view host,
                                      std::string_view port) const;

  std::shared_ptr<const detail::TlsConfig> config_;
};

}  // namespace fiberio::tls
