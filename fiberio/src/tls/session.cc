#include "tls/session.h"

#include <cerrno>
#include <new>
#include <utility>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <openssl/err.h>

#include <fiberio/io/readiness.h>
#include <fiberio/runtime/errors.h>
#include <fiberio/runtime/this_fiber.h>
#include <fiberio/runtime/timeout.h>

#include "base/simulation.h"
#include "io/lingering_close.h"
#include "io/stream_errors.h"
#include "tls/resumption.h"

namespace fiberio::detail {
namespace {

constexpr const char* kRead = "TLS read";
constexpr const char* kWrite = "TLS write";
constexpr std::size_t kLargestWrite = std::size_t{64} * 1024;
// This is ample for what encryption adds to one write, unless the peer asks for small records.
constexpr std::size_t kOverhead = 1024;
constexpr std::size_t kLargestReceipt = kLargestWrite + kOverhead;
constexpr std::chrono::seconds kLongestAlertWait{5};

}  // namespace

TlsSession::TlsSession(std::shared_ptr<const TlsConfig> config, std::unique_ptr<Stream> transport)
    : config_(std::move(config)),
      transport_(std::move(transport)),
      ssl_(SSL_new(config_->contexts.front().get())) {
  if (ssl_ == nullptr || SSL_set_app_data(ssl_.get(), this) != 1) throw std::bad_alloc();
  BIO* bio = ciphertext_.make_bio();
  SSL_set_bio(ssl_.get(), bio, bio);
  // SSL_MODE_RELEASE_BUFFERS frees a buffer after data has passed through it. But OpenSSL also
  // takes buffers for alerts and handshake messages, such as tickets, and only those lead to this
  // call.
  SSL_set_info_callback(ssl_.get(), [](const SSL* ssl, int /*event*/, int /*value*/) {
    static_cast<TlsSession*>(SSL_get_app_data(ssl))->has_spare_buffers_ = true;
  });
  // Signatures and tickets vary in size by OpenSSL's own chance, which no seed decides.
  if (simulation != nullptr) {
    SSL_set_record_padding_callback(ssl_.get(),
                                    [](SSL* /*ssl*/, int type, std::size_t size, void* /*unused*/) {
                                      constexpr std::size_t kBlock = 1024;
                                      return type == SSL3_RT_HANDSHAKE ? -size % kBlock : 0;
                                    });
  }
}

absl::Status TlsSession::handshake(const std::string& peer) {
  const std::string what = "TLS handshake with " + peer;
  if (transport_ == nullptr) return absl::InvalidArgumentError(what + ": the transport is null");
  Lock lock(mutex_);
  for (;;) {
    const absl::StatusOr<Progress> progress = step(what, SSL_do_handshake);
    if (!progress.ok()) {
      const Timeout timeout(kLongestAlertWait);
      send(lock).IgnoreError();  // The alert that tells the peer why.
      return progress.status();
    }
    if (absl::Status status = send(lock); !status.ok()) return status;
    lock.lock();
    if (*progress == Progress::done) break;
    if (*progress == Progress::peer_closed) return absl::AbortedError(what + ": the peer gave up");
    if (absl::Status status = receive(lock, what); !status.ok()) return status;
  }
  ciphertext_.shrink_input();
  if (!record_session_end(*ssl_)) return fail(what);
  if (SSL_is_server(ssl_.get()) == 1 && SSL_version(ssl_.get()) >= TLS1_3_VERSION) {
    // A client uses each ticket once. One replaces the ticket that was used, and a second lets a
    // new client make two connections at once.
    tickets_due_ = SSL_session_reused(ssl_.get()) == 1 ? 1 : 2;
  }
  return absl::OkStatus();
}

// Tickets wait for something else that the client has to read. Sent alone, they would lie unread at
// a client that only writes, and its close would then reset the connection and drop its last bytes.
void TlsSession::queue_tickets() {
  while (tickets_due_ > 0 && SSL_new_session_ticket(ssl_.get()) == 1) --tickets_due_;
}

absl::StatusOr<TlsSession::Progress> TlsSession::step(std::string_view what,
                                                      absl::FunctionRef<int(SSL*)> call) {
  if (!failure_.ok()) return failure_;
  if (ERR_peek_error() != 0) ERR_clear_error();  // Looking is much the cheaper.
  const int result = call(ssl_.get());
  const int error = result > 0 ? SSL_ERROR_NONE : SSL_get_error(ssl_.get(), result);
  if (has_spare_buffers_) free_spare_buffers();
  if (error == SSL_ERROR_NONE) return Progress::done;
  if (error == SSL_ERROR_WANT_READ) return Progress::needs_input;
  if (error == SSL_ERROR_ZERO_RETURN) return Progress::peer_closed;
  return fail(what);
}

absl::Status TlsSession::fail(std::string_view what) {
  std::string message = std::string(what) + ": " + take_openssl_errors();
  config_->sessions.forget_server_of(*ssl_);
  const long verdict = SSL_get_verify_result(ssl_.get());
  const bool untrusted = verdict != X509_V_OK && SSL_get_verify_mode(ssl_.get()) != SSL_VERIFY_NONE;
  if (untrusted) absl::StrAppend(&message, ": ", X509_verify_cert_error_string(verdict));
  failure_ = untrusted ? absl::UnauthenticatedError(message) : absl::AbortedError(message);
  return failure_;
}

void TlsSession::free_spare_buffers() {
  SSL* ssl = ssl_.get();
  // Before 3.0.14, OpenSSL would free a record that it was part-way through (CVE-2024-4741).
  const bool is_between_records =
      SSL_has_pending(ssl) == 0 && std::string_view(SSL_rstate_string(ssl)) == "RH";
  if (is_between_records && SSL_in_init(ssl) == 0) has_spare_buffers_ = SSL_free_buffers(ssl) != 1;
}

absl::StatusOr<TlsSession::Progress> TlsSession::complete(Lock& lock, std::string_view what,
                                                          absl::FunctionRef<int(SSL*)> call) {
  for (;;) {
    absl::StatusOr<Progress> progress = step(what, call);
    if (!progress.ok() || *progress != Progress::needs_input) return progress;
    if (absl::Status status = receive(lock, what); !status.ok()) return status;
  }
}

// This, send and write_some are inlined, because the processor mispredicts every return that
// follows a syscall or a switch.
[[gnu::always_inline]] inline absl::Status TlsSession::receive(Lock& lock, std::string_view what) {
  if (!owed_error_.ok()) return std::exchange(owed_error_, absl::OkStatus());
  if (receiving_) {
    is_receipt_awaited_ = true;
    return reworded(received_.wait(lock), what);
  }
  receiving_ = true;
  lock.unlock();
  absl::Cleanup end_receiving = [&] {
    lock.lock();
    receiving_ = false;
    if (std::exchange(is_receipt_awaited_, false)) received_.notify_all();
    next_receipt_.announce();
  };
  LazyBuffer buffer(kLargestReceipt);
  const absl::StatusOr<std::size_t> size = transport_->read_into(buffer);
  std::move(end_receiving).Invoke();
  if (!size.ok()) return size.status();
  if (*size == 0) {
    return absl::DataLossError(std::string(what) + ": the connection ended without close_notify");
  }
  ciphertext_.set_input({.memory = buffer.take(), .end = *size});
  return absl::OkStatus();
}

[[gnu::always_inline]] inline absl::Status TlsSession::send(Lock& lock) {
  const CiphertextBuffers::Bytes output = ciphertext_.take_output();
  lock.unlock();
  if (output.size() == 0) return absl::OkStatus();
  absl::Status status = transport_->write_all(output.view());
  if (!status.ok()) write_lock_.tear();
  return status;
}

absl::StatusOr<std::size_t> TlsSession::read(LazyBuffer& buffer) {
  if (buffer.size() == 0) return empty_buffer_error(kRead);
  if (absl::Status status = cancellation_point(kRead); !status.ok()) return status;
  if (closed_) return errno_status(EBADF, kRead);
  std::size_t size = 0;
  for (Lock lock(mutex_);;) {
    if (can_decrypt()) {
      const absl::StatusOr<Progress> progress = decrypt(buffer.get(), size);
      // Whatever has stopped it will stop the next read too, so the data goes first.
      if (size > 0) break;
      if (!progress.ok()) return progress.status();
      if (*progress == Progress::peer_closed) break;
    }
    buffer.release();
    if (absl::Status status = receive(lock, kRead); !status.ok()) return status;
  }
  // The peer may have answered our own close.
  if (closed_) return errno_status(EBADF, kRead);
  return size;
}

absl::StatusOr<bool> TlsSession::check_readable(ReadCheck& check) {
  if (closed_) return true;
  Lock lock(mutex_);
  if (peek()) return true;
  // The fetch below sets this too. So if that is not enough, the select comes back for more, and a
  // peer that sends endless tickets cannot keep it from its other cases.
  check.repeat_when(next_receipt_.event());
  if (receiving_) return false;
  absl::StatusOr<bool> has_input = check.is_readable(*transport_);
  if (!has_input.value_or(false)) return has_input;
  absl::Status received = receive(lock, kRead);
  if (is_interruption(received)) return received;
  owed_error_ = std::move(received);
  return peek();
}

bool TlsSession::peek() {
  if (!owed_error_.ok()) return true;
  if (!can_decrypt()) return false;
  char byte = 0;
  std::size_t size = 0;
  const absl::StatusOr<Progress> progress =
      step(kRead, [&](SSL* /*ssl*/) { return read_record(SSL_peek_ex, {&byte, 1}, size); });
  ciphertext_.shrink_input();
  return !progress.ok() || *progress != Progress::needs_input;
}

bool TlsSession::can_decrypt() const {
  return ciphertext_.has_input() || SSL_has_pending(ssl_.get()) == 1 || !failure_.ok() ||
         (SSL_get_shutdown(ssl_.get()) & SSL_RECEIVED_SHUTDOWN) != 0;
}

absl::StatusOr<TlsSession::Progress> TlsSession::decrypt(std::span<char> buffer,
                                                         std::size_t& filled) {
  for (;;) {
    std::size_t size = 0;
    absl::StatusOr<Progress> progress = step(kRead, [&](SSL* /*ssl*/) {
      return read_record(SSL_read_ex, buffer.subspan(filled), size);
    });
    if (!progress.ok() || *progress != Progress::done) return progress;
    filled += size;
    if (filled < buffer.size() && ciphertext_.has_input()) continue;
    ciphertext_.shrink_input();
    return progress;
  }
}

// OpenSSL answers a key update, or declines a request to renegotiate, and carries on. Nobody may be
// writing to send those answers, and a peer could pile them up. So here a renegotiation is an
// error, and so are thousands of key updates with no write in between.
int TlsSession::read_record(decltype(&SSL_read_ex) call, std::span<char> buffer,
                            std::size_t& size) {
  const std::size_t unsent = ciphertext_.output_size();
  const int result = call(ssl_.get(), buffer.data(), buffer.size(), &size);
  if (ciphertext_.output_size() == unsent) return result;
  const bool is_key_update = SSL_version(ssl_.get()) >= TLS1_3_VERSION;
  if (is_key_update && ciphertext_.output_size() <= kLargestWrite) return result;
  if (ERR_peek_error() == 0) {
    ERR_raise(ERR_LIB_SSL, is_key_update ? SSL_R_TOO_MANY_KEY_UPDATES : SSL_R_NO_RENEGOTIATION);
  }
  return 0;
}

[[gnu::always_inline]] inline absl::StatusOr<std::size_t> TlsSession::write_some(
    std::string_view data) {
  if (closed_ || notified_) return errno_status(closed_ ? EBADF : EPIPE, kWrite);
  if (write_lock_.is_torn()) return torn_error(kWrite);
  if (data.empty()) return 0;
  data = data.substr(0, kLargestWrite);
  Lock lock(mutex_);
  if (!ciphertext_.reserve_output(data.size() + kOverhead)) return errno_status(ENOMEM, kWrite);
  std::size_t size = 0;
  const absl::StatusOr<Progress> progress = complete(lock, kWrite, [&](SSL* ssl) {
    queue_tickets();
    return SSL_write_ex(ssl, data.data(), data.size(), &size);
  });
  if (!progress.ok()) return progress.status();
  if (*progress != Progress::done) return errno_status(EPIPE, kWrite);
  if (absl::Status status = send(lock); !status.ok()) return status;
  return size;
}

[[gnu::flatten]] absl::StatusOr<std::size_t> TlsSession::write(std::string_view data) {
  return write_lock_.with_lock(kWrite, [&] { return write_some(data); });
}

[[gnu::flatten]] absl::Status TlsSession::write_all(std::string_view data) {
  return write_lock_.write_all(kWrite, data,
                               [&](std::string_view rest) { return write_some(rest); });
}

absl::Status TlsSession::send_close_notify() {
  if (notified_) return absl::OkStatus();
  const auto seal = [this](SSL* ssl) {
    queue_tickets();
    // OpenSSL refuses to shut down in the middle of a message.
    if (const int result = SSL_in_init(ssl) != 0 ? SSL_do_handshake(ssl) : 1; result <= 0)
      return result;
    notified_ = true;
    // Zero means that the peer's has not come yet, which is no failure.
    return SSL_shutdown(ssl) >= 0 ? 1 : -1;
  };
  Lock lock(mutex_);
  const absl::Status sealed = complete(lock, kWrite, seal).status();
  notification_size_ = ciphertext_.output_size();
  const absl::Status sent = send(lock);  // After a failure, this is the alert.
  return sealed.ok() ? sent : sealed;
}

absl::Status TlsSession::shutdown_write() {
  return write_lock_.with_lock(kWrite, [&] {
    if (closed_) return errno_status(EBADF, kWrite);
    // After half a message, the peer must not be told that all is well.
    absl::Status status = write_lock_.is_torn() ? absl::OkStatus() : send_close_notify();
    if (!status.ok()) return status;
    // A peer that has closed already answers the notification with a reset.
    const absl::Status shut = transport_->shutdown_write();
    return errno_of(shut) == ENOTCONN ? absl::OkStatus() : shut;
  });
}

// The session counts as closed only afterwards, so that a close from elsewhere can still end its
// waits.
absl::Status TlsSession::finish() {
  const absl::Cleanup close_in_any_case = [this] { close(false); };
  return write_lock_.with_lock(kWrite, [&] {
    if (closed_) return errno_status(EBADF, kWrite);
    if (write_lock_.is_torn()) return torn_error(kWrite);
    absl::Status sent = send_close_notify_briefly();
    if (is_interruption(sent) && this_fiber::check().ok()) return errno_status(ETIMEDOUT, kWrite);
    // A peer that has closed already refuses the notification, and may have all the rest.
    if (!sent.ok() && errno_of(sent) != EPIPE) return sent;
    absl::Status finished = transport_->finish();
    // TCP's own end counts as a byte.
    const std::size_t needless = sent.ok() ? notification_size_ + 1 : 0;
    return missed_at_most(finished, needless) ? absl::OkStatus() : finished;
  });
}

absl::Status TlsSession::send_close_notify_briefly() {
  const Timeout timeout(kLongestAlertWait);
  return send_close_notify();
}

void TlsSession::close(bool notify) {
  if (closed_.exchange(true)) return;
  const absl::Cleanup close_transport = [this] { transport_->close(); };
  const WriteLock::Guard guard(write_lock_);
  if (notify && guard.result().ok() && !write_lock_.is_torn()) {
    send_close_notify_briefly().IgnoreError();
  }
}

}  // namespace fiberio::detail
