#pragma once

#include <concepts>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <fiberio/tls/identity.h>
#include <fiberio/tls/tls_stream.h>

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
//
// It gives clients session tickets, which resume with it or a copy, under the same SNI, for two
// hours or until the client's certificate expires. TLS 1.3 tickets go out with a stream's first
// write or its close_notify.
class Server {
 public:
  // Reads the files on the calling thread. Fails with kInvalidArgument, naming the file and cause.
  static absl::StatusOr<Server> create(const ServerOptions& options);

  // Reads the files again, or those of other options. Handshakes that start later use them, on this
  // server and every copy of it, and resume no earlier session; open connections go on. It fails as
  // create does, and has then changed nothing.
  //
  // A fiber waits while another thread reads, and ignores interruption. The first form uses the
  // options that last succeeded.
  absl::Status reload() const;
  absl::Status reload(const ServerOptions& options) const;

  // Waits for as long as the client takes, so put a Timeout around it. On failure the transport is
  // closed.
  template <std::derived_from<Stream> Transport>
  absl::StatusOr<TlsStream> handshake(Transport transport) const {
    return handshake(std::make_unique<Transport>(std::move(transport)));
  }
  absl::StatusOr<TlsStream> handshake(std::unique_ptr<Stream> transport) const;

 private:
  class State;

  explicit Server(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

}  // namespace fiberio::tls
