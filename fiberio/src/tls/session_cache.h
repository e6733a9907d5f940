#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <string_view>

#include <openssl/ssl.h>

#include <fiberio/schedulers/detail/spin_lock.h>

#include "tls/free_with.h"
#include "tls/resumption.h"

namespace fiberio::detail {

// The sessions that a client may resume. A handshake takes its session out, so a TLS 1.3 ticket is
// used once, and a session that makes a handshake fail is not tried again. When the cache is full,
// the oldest goes. Any thread may use it.
class SessionCache {
 public:
  static constexpr std::size_t kMostSessions = 256;
  // One server cannot push out all the others' sessions.
  static constexpr std::size_t kMostForOneServer = 32;

  // Has the context's connections store their sessions here. The cache must outlive them.
  void attach(SSL_CTX& context);

  // Call this before the handshake. It offers the newest session that is for `server`, if there is
  // one, and has new ones stored under that name. Throws std::bad_alloc.
  void offer(SSL& ssl, std::string_view server);
  // Call this after a handshake that has succeeded. A TLS 1.2 server sends no new session when it
  // resumes one, so that one is put back.
  void keep_if_reusable(SSL& ssl);
  // Call this after a protocol failure, which bars the sessions that the connection has stored.
  void forget_server_of(SSL& ssl);

 private:
  struct Entry {
    SessionContext server;
    std::unique_ptr<SSL_SESSION, FreeWith<SSL_SESSION_free>> session;
  };
  // Entries move between lists, so that nothing is allocated or freed under the lock.
  using Entries = std::list<Entry>;

  void store(SSL& ssl) noexcept;
  Entries take_newest(const SessionContext& server);  // Returns one entry, or none.

  SpinLock lock_;
  Entries entries_ ABSL_GUARDED_BY(lock_);  // The newest is first.
};

}  // namespace fiberio::detail
