#include "tls/session_cache.h"

#include <algorithm>
#include <iterator>
#include <new>

#include <openssl/err.h>

namespace fiberio::detail {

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
    // OpenSSL marks the session of a connection that has had a fatal alert.
    if (SSL_SESSION_is_resumable(session) == 1 && !has_ended(*session)) {
      SSL_set_session(&ssl, session);
      return;
    }
  }
}

void SessionCache::keep_if_reusable(SSL& ssl) {
  if (SSL_session_reused(&ssl) == 1 && SSL_version(&ssl) < TLS1_3_VERSION) store(ssl);
}

void SessionCache::store(SSL& ssl) noexcept try {
  SessionContext server;
  unsigned size = 0;
  const unsigned char* context = SSL_SESSION_get0_id_context(SSL_get_session(&ssl), &size);
  if (size != server.size() || !record_session_end(ssl)) return;
  std::copy_n(context, size, server.begin());
  Entries outside(1);
  outside.front().server = server;
  // A TLS 1.3 connection reads its session again for its next ticket, by when another thread may
  // have taken this one. An older connection must share it, so that a fatal alert bars it.
  const bool is_copied = SSL_version(&ssl) >= TLS1_3_VERSION;
  outside.front().session.reset(is_copied ? SSL_SESSION_dup(SSL_get_session(&ssl))
                                          : SSL_get1_session(&ssl));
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
