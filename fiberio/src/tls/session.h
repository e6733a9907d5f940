#pragma once

// One TLS connection. OpenSSL works between two memory buffers and never sees the transport, so no
// call into it waits.
//
// Each such call is made under the mutex, and finds the thread's error queue empty and takes its
// own errors out, with no wait in between; so an error cannot pass between connections, whichever
// fibers share the thread. Waits happen outside the mutex: for input under the read lock, and for
// output under the write lock, which keeps records in order and lets one of each wait at once.
//
// A writer needs input too, if a read has left OpenSSL half-way through a message such as a session
// ticket. So whoever needs input fetches it, or waits for the one who is doing so.

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include <fiberio/io/stream.h>
#include <fiberio/schedulers/detail/relaxed.h>
#include <fiberio/sync/condition_variable.h>
#include <fiberio/sync/mutex.h>
#include <fiberio/sync/semaphore.h>

#include "io/write_lock.h"
#include "tls/config.h"

namespace fiberio::detail {

class TlsSession {
 public:
  // Throws std::bad_alloc.
  TlsSession(std::shared_ptr<const TlsConfig> config, std::unique_ptr<Stream> transport);

  // Use this to set the connection up as a client's or a server's, before the handshake.
  [[nodiscard]] SSL& ssl() { return *ssl_; }
  // `peer` names the other side in errors.
  absl::Status handshake(const std::string& peer);

  absl::StatusOr<std::size_t> read(std::span<char> buffer);
  absl::StatusOr<std::size_t> write(std::string_view data);
  absl::Status write_all(std::string_view data);
  absl::Status shutdown_write();
  absl::Status finish();
  void close(bool notify);
  [[nodiscard]] std::size_t in_transit() const { return transport_->in_transit(); }

  // Returns query(ssl), which it calls under the mutex.
  template <class Query>
  std::string ask(Query query) {
    const std::lock_guard lock(mutex_);
    return query(ssl_.get());
  }

 private:
  enum class Progress : std::uint8_t { done, needs_input, peer_closed };

  // Makes one call into OpenSSL. If that fails, so does every later step.
  absl::StatusOr<Progress> step(std::string_view what, absl::FunctionRef<int(SSL*)> call);
  // Steps, and receives, until the call needs no more input.
  absl::StatusOr<Progress> complete(std::string_view what, absl::FunctionRef<int(SSL*)> call);

  // Returns once input has come since `receipts_` was `seen`.
  absl::Status receive(std::string_view what, std::uint64_t seen);
  // The caller of these holds the write lock.
  absl::Status send();
  absl::StatusOr<std::size_t> write_some(std::string_view data);
  absl::Status send_close_notify();
  absl::Status send_close_notify_briefly();  // It gives up after a few seconds.

  const std::shared_ptr<const TlsConfig> config_;  // OpenSSL's callbacks point into it.
  const std::unique_ptr<Stream> transport_;
  std::atomic<bool> closed_ = false;

  Mutex mutex_;
  const std::unique_ptr<SSL, FreeWith<SSL_free>> ssl_;
  absl::Status failure_;
  bool receiving_ = false;  // Someone is reading the transport, into `incoming_`.
  ConditionVariable received_;
  Relaxed<std::uint64_t> receipts_;  // A stale count, read without the mutex, costs only a step.

  Semaphore read_lock_{1};
  const std::unique_ptr<char[]> incoming_;

  WriteLock write_lock_;
  std::string outgoing_;
  bool notified_ = false;              // close_notify has been encrypted, so no data may follow.
  std::size_t notification_size_ = 0;  // The size of its record.
};

}  // namespace fiberio::detail
