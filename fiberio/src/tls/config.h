#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <absl/status/statusor.h>
#include <openssl/ssl.h>

#include <fiberio/tls/identity.h>

#include "tls/credential_file.h"
#include "tls/free_with.h"
#include "tls/session_cache.h"
#include "tls/ticket_issuer.h"

namespace fiberio::detail {

using SslContext = std::unique_ptr<SSL_CTX, FreeWith<SSL_CTX_free>>;

struct TlsConfig {
  std::vector<SslContext> contexts;  // A server has one for each identity.
  std::string alpn;                  // In wire format.
  // The DNS names in a server's certificates, in the order of its identities.
  std::vector<std::pair<std::string, SSL_CTX*>> contexts_by_name;

  // Sessions belong to the settings that checked their peers, and resume under no others.
  mutable SessionCache sessions;  // A client uses this,
  TicketIssuer tickets;           // and a server this.
};

// These fail with kInvalidArgument.
absl::StatusOr<SslContext> make_context(const SSL_METHOD* method);
absl::Status use_identity(SSL_CTX& context, const tls::Identity& identity);
// Requires a certificate of the peer, from the authorities in the file or else the system's.
absl::Status trust(SSL_CTX& context, const std::string& ca_file);
// The same for a server, which also tells its clients whom it trusts. It has a context for each
// identity, so it passes a file that it has read already.
absl::Status ask_for_certificate(SSL_CTX& context, const CredentialFile& authorities);
absl::StatusOr<std::string> encode_alpn(const std::vector<std::string>& protocols);

// Empties the thread's error queue, and returns what was in it. A callback gets words of its own
// into that text by raising them under ERR_LIB_USER.
std::string take_openssl_errors();

}  // namespace fiberio::detail
