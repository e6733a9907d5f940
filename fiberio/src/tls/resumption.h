#pragma once

// What both roles check before they resume a session.
//
// A resumed handshake shows no certificate. So a session carries the terms on which the full
// handshake checked one, and hands them down to the sessions that come from resuming it:
//
//   - The peer that it is for, as its session id context. OpenSSL resumes it in no other context.
//   - The time at which it ends. No chain of resumptions outlasts a certificate.
//
// The trusted authorities and the identities need no check. They are fixed in a TlsConfig, and each
// of those has its own cache or its own ticket keys.

#include <array>
#include <ctime>
#include <string_view>

#include <openssl/sha.h>
#include <openssl/ssl.h>

namespace fiberio::detail {

// How long after a full handshake its session may be resumed.
inline constexpr std::time_t kSessionLifetimeSeconds = std::time_t{2} * 60 * 60;

using SessionContext = std::array<unsigned char, SHA256_DIGEST_LENGTH>;

// Makes a digest of `name` the connection's session id context, and stores it in `context` too.
[[nodiscard]] bool set_session_context(SSL& ssl, std::string_view name, SessionContext& context);

// Records in the connection's session when it ends: after its lifetime, or when the first
// certificate in the peer's chain expires. A resumed session keeps the end that it has.
[[nodiscard]] bool record_session_end(SSL& ssl);

// A session whose end was never recorded counts as ended.
[[nodiscard]] bool has_ended(SSL_SESSION& session);

}  // namespace fiberio::detail
