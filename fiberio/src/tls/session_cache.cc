#include "tls/session_cache.h"

#include <algorithm>
#include <iterator>
#include <new>
#include <optional>

#include <openssl/err.h>

namespace fiberio::detail {
namespace {

std::optional<SessionContext> server_of(SSL& ssl) {
  const SSL_SESSION* session = SSL_get_session(&ssl);
  unsigned size = 0;
  const unsigned char* context =
      session != nullptr ? SSL_SESSION_get0_id_context(session, &size) : nullptr;
  SessionContext server;
  if (size != server.size()) return {};
  std::copy_n(context, size, server.begin());
  return server;
}

}  // namespace

void SessionCache::attach(SSL_CTX& context) {
  SSL_CTX_set_app_data(&context, this);
  SSL_CTX_set_session_cache_mode(
      &context, SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL | SSL_SESS_CACHE_NO_AUTO_CLEAR);
  SSL_CTX_sess_set_new_cb(&context, [](SSL* ssl, SSL_SESSION* /*the connection's own*/) {
    static_cast<SessionCache*>(SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl)))->store(*ssl);
    return 0;  // OpenSSL's reference is not taken over.
  });
}

void SessionCache::offer(SSL& ssl, std::string_view server) {
  SessionContext context;
  if (!set_session_context(ssl, server, context)) {
    ERR_clear_error();
    throw std::bad_alloc();
  }
  for (Entries taken = take_newest(context); !taken.empty(); taken = take_newest(context)) {
    SSL_SESSION* session = taken.front().session.get();
    if (SSL_SESSION_is_resumable(session) == 1 && !has_ended(*session)) {
      SSL_set_session(&ssl, session);
      return;
    }
  }
}

void SessionCache::keep_if_reusable(SSL& ssl) {
  if (SSL_session_reused(&ssl) == 1 && SSL_version(&ssl) < TLS1_3_VERSION) store(ssl);
}

void SessionCache::forget_server_of(SSL& ssl) {
  const std::optional<SessionContext> server = server_of(ssl);
  while (server && !take_newest(*server).empty()) continue;
}

void SessionCache::store(SSL& ssl) noexcept try {
  const std::optional<SessionContext> server = server_of(ssl);
  if (!server || !record_session_end(ssl)) return;
  Entries outside(1);
  outside.front().server = *server;
  // It is a copy, since the connection reads its own again, by when another thread may have this.
  outside.front().session.reset(SSL_SESSION_dup(SSL_get_session(&ssl)));
  if (outside.front().session == nullptr) return;

  const SpinGuard guard(lock_);
  entries_.splice(entries_.begin(), outside);
  std::size_t count = 0;
  auto excess = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.server == server && ++count > kMostForOneServer;
  });
  if (excess == entries_.end() && entries_.size() > kMostSessions) excess = std::prev(excess);
  if (excess != entries_.end()) outside.splice(outside.begin(), entries_, excess);
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it costs only a full handshake.
}

SessionCache::Entries SessionCache::take_newest(const SessionContext& server) {
  Entries taken;
  const SpinGuard guard(lock_);
  const auto newest = std::ranges::find(entries_, server, &Entry::server);
  if (newest != entries_.end()) taken.splice(taken.begin(), entries_, newest);
  return taken;
}

}  // namespace fiberio::detail
