#pragma once

// One TLS connection. OpenSSL works on CiphertextBuffers and never sees the transport, so no call
// into it waits.
//
// Each such call is made under the mutex, and finds the thread's error queue empty and takes its
// own errors out, with no wait in between; so an error cannot pass between connections, whichever
// fibers share the thread. Waits happen outside the mutex: for output under the write lock, which
// keeps records in order, and for input by one caller at a time. So one of each can wait at once.
//
// A writer needs input too, if a read has left OpenSSL half-way through a message such as a session
// ticket. So whoever needs input fetches it, or waits for the one who is doing so.
//
// A select fetches input only when the transport has some, and has OpenSSL peek at it to learn
// whether it makes a record of data. Otherwise it waits both for the transport and for the end of
// anyone else's fetch, which may take the bytes before the transport has reported them.
//
// No buffer is held between calls, or by a wait for input, unless it has bytes that are yet to be
// read or sent.

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

#include <fiberio/io/stream.h>
#include <fiberio/sync/condition_variable.h>
#include <fiberio/sync/detail/next_change.h>
#include <fiberio/sync/mutex.h>

#include "io/write_lock.h"
#include "tls/ciphertext_buffers.h"
#include "tls/config.h"

namespace fiberio::detail {

class TlsSession {
 public:
  // Throws std::bad_alloc.
  TlsSession(std::shared_ptr<const TlsConfig> config, std::unique_ptr<Stream> transport);
  TlsSession(const TlsSession&) = delete;
  TlsSession& operator=(const TlsSession&) = delete;

  // Use this to set the connection up as a client's or a server's, before the handshake.
  [[nodiscard]] SSL& ssl() { return *ssl_; }
  // `peer` names the other side in errors.
  absl::Status handshake(const std::string& peer);

  absl::StatusOr<std::size_t> read(LazyBuffer& buffer);
  absl::StatusOr<bool> check_readable(ReadCheck& check);
  absl::StatusOr<std::size_t> write(std::string_view data);
  absl::Status write_all(std::string_view data);
  absl::Status shutdown_write();
  absl::Status finish();
  void close(bool notify);
  [[nodiscard]] std::size_t in_transit() const { return transport_->in_transit(); }

  // Returns query(ssl), which it calls under the mutex.
  template <class Query>
  auto ask(Query query) {
    const std::lock_guard lock(mutex_);
    return query(ssl_.get());
  }

 private:
  enum class Progress : std::uint8_t { done, needs_input, peer_closed };

  using Lock = std::unique_lock<Mutex>;

  // The caller of these holds the mutex. Those that are given the lock release it while they wait.
  //
  // Makes one call into OpenSSL. If that fails, so does every later step.
  absl::StatusOr<Progress> step(std::string_view what, absl::FunctionRef<int(SSL*)> call);
  absl::Status fail(std::string_view what);
  void free_spare_buffers();
  // Steps, and receives, until the call needs no more input.
  absl::StatusOr<Progress> complete(Lock& lock, std::string_view what,
                                    absl::FunctionRef<int(SSL*)> call);
  // Fetches input, or waits until another caller has tried to. All earlier input must be used up.
  absl::Status receive(Lock& lock, std::string_view what);
  // False if a read would only find that it needs input.
  [[nodiscard]] bool can_decrypt() const;
  // Fills the buffer with as many records as have come, and adds their size to `filled`.
  absl::StatusOr<Progress> decrypt(std::span<char> buffer, std::size_t& filled);
  // Whether a read would end without more input. It decrypts a record to find out, if need be.
  bool peek();
  // `call` is SSL_read_ex or SSL_peek_ex.
  int read_record(decltype(&SSL_read_ex) call, std::span<char> buffer, std::size_t& size);
  void queue_tickets();

  // The caller of these holds the write lock.
  //
  // Sends all output. It returns with the mutex released.
  absl::Status send(Lock& lock);
  absl::StatusOr<std::size_t> write_some(std::string_view data);
  absl::Status send_close_notify();
  absl::Status send_close_notify_briefly();  // It gives up after a few seconds.

  const std::shared_ptr<const TlsConfig> config_;  // OpenSSL's callbacks point into it.
  const std::unique_ptr<Stream> transport_;
  std::atomic<bool> closed_ = false;

  Mutex mutex_;
  CiphertextBuffers ciphertext_;
  const std::unique_ptr<SSL, FreeWith<SSL_free>> ssl_;
  absl::Status failure_;
  int tickets_due_ = 0;
  bool has_spare_buffers_ = false;   // OpenSSL may hold buffers that it is not using.
  bool receiving_ = false;           // Someone is reading the transport.
  bool is_receipt_awaited_ = false;  // Another has waited for that, on `received_`.
  ConditionVariable received_;
  NextChange next_receipt_;  // The same news, for selects.
  absl::Status owed_error_;  // A select's fetch has met it, and the next fetch is to report it.

  WriteLock write_lock_;
  bool notified_ = false;              // close_notify has been encrypted, so no data may follow.
  std::size_t notification_size_ = 0;  // The size of its record, and of any tickets before it.
};

}  // namespace fiberio::detail
