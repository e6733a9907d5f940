#include "tls/session.h"

#include <cerrno>
#include <new>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <openssl/err.h>

#include <fiberio/runtime/errors.h>
#include <fiberio/runtime/this_fiber.h>
#include <fiberio/runtime/timeout.h>

#include "io/lingering_close.h"
#include "io/stream_errors.h"

namespace fiberio::detail {
namespace {

constexpr const char* kRead = "TLS read";
constexpr const char* kWrite = "TLS write";
constexpr std::size_t kIncomingSize = std::size_t{17} * 1024;  // A full record.
constexpr std::size_t kLargestWrite = std::size_t{64} * 1024;
constexpr std::chrono::seconds kLongestAlertWait{5};

// OpenSSL declines a request to renegotiate and carries on. Nobody may be writing to send its
// answers, and a peer could pile them up, so here the request is an error.
int read_record(SSL* ssl, std::span<char> buffer, std::size_t& size) {
  const std::size_t unsent = BIO_ctrl_pending(SSL_get_wbio(ssl));
  const int result = SSL_read_ex(ssl, buffer.data(), buffer.size(), &size);
  if (SSL_version(ssl) >= TLS1_3_VERSION || BIO_ctrl_pending(SSL_get_wbio(ssl)) == unsent) {
    return result;
  }
  if (ERR_peek_error() == 0) ERR_raise(ERR_LIB_SSL, SSL_R_NO_RENEGOTIATION);
  return 0;
}

}  // namespace

TlsSession::TlsSession(std::shared_ptr<const TlsConfig> config, std::unique_ptr<Stream> transport)
    : config_(std::move(config)),
      transport_(std::move(transport)),
      ssl_(SSL_new(config_->contexts.front().get())),
      incoming_(std::make_unique_for_overwrite<char[]>(kIncomingSize)) {
  if (ssl_ != nullptr) SSL_set_bio(ssl_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  if (!ssl_ || SSL_get_rbio(ssl_.get()) == nullptr || SSL_get_wbio(ssl_.get()) == nullptr) {
    throw std::bad_alloc();
  }
}

absl::Status TlsSession::handshake(const std::string& peer) {
  const std::string what = "TLS handshake with " + peer;
  if (transport_ == nullptr) return absl::InvalidArgumentError(what + ": the transport is null");
  for (;;) {
    const absl::StatusOr<Progress> progress = step(what, SSL_do_handshake);
    if (!progress.ok()) {
      const Timeout timeout(kLongestAlertWait);
      send().IgnoreError();  // The alert that tells the peer why.
      return progress.status();
    }
    absl::Status status = send();
    if (!status.ok() || *progress == Progress::done) return status;
    if (*progress == Progress::peer_closed) return absl::AbortedError(what + ": the peer gave up");
    if (status = receive(what, receipts_); !status.ok()) return status;
  }
}

absl::StatusOr<TlsSession::Progress> TlsSession::step(std::string_view what,
                                                      absl::FunctionRef<int(SSL*)> call) {
  const std::lock_guard lock(mutex_);
  if (!failure_.ok()) return failure_;
  ERR_clear_error();
  const int result = call(ssl_.get());
  const int error = result > 0 ? SSL_ERROR_NONE : SSL_get_error(ssl_.get(), result);
  if (error == SSL_ERROR_NONE) return Progress::done;
  if (error == SSL_ERROR_WANT_READ) return Progress::needs_input;
  if (error == SSL_ERROR_ZERO_RETURN) return Progress::peer_closed;

  std::string message = std::string(what) + ": " + take_openssl_errors();
  const long verdict = SSL_get_verify_result(ssl_.get());
  const bool untrusted = verdict != X509_V_OK && SSL_get_verify_mode(ssl_.get()) != SSL_VERIFY_NONE;
  if (untrusted) absl::StrAppend(&message, ": ", X509_verify_cert_error_string(verdict));
  failure_ = untrusted ? absl::UnauthenticatedError(message) : absl::AbortedError(message);
  return failure_;
}

absl::StatusOr<TlsSession::Progress> TlsSession::complete(std::string_view what,
                                                          absl::FunctionRef<int(SSL*)> call) {
  for (;;) {
    const std::uint64_t seen = receipts_;
    absl::StatusOr<Progress> progress = step(what, call);
    if (!progress.ok() || *progress != Progress::needs_input) return progress;
    if (absl::Status status = receive(what, seen); !status.ok()) return status;
  }
}

absl::Status TlsSession::receive(std::string_view what, std::uint64_t seen) {
  std::unique_lock lock(mutex_);
  while (receiving_ && receipts_ == seen) {
    if (const absl::Status status = received_.wait(lock); !status.ok())
      return reworded(status, what);
  }
  if (receipts_ != seen) return absl::OkStatus();
  receiving_ = true;
  lock.unlock();
  absl::Cleanup end_receiving = [&] {
    lock.lock();
    receiving_ = false;
    received_.notify_all();
  };
  const absl::StatusOr<std::size_t> size = transport_->read({incoming_.get(), kIncomingSize});
  std::move(end_receiving).Invoke();
  if (!size.ok()) return size.status();
  if (*size == 0) {
    return absl::DataLossError(std::string(what) + ": the connection ended without close_notify");
  }
  receipts_ += 1;
  if (BIO_write(SSL_get_rbio(ssl_.get()), incoming_.get(), static_cast<int>(*size)) <= 0) {
    failure_ = absl::ResourceExhaustedError(std::string(what) + ": " + take_openssl_errors());
  }
  return failure_;
}

absl::Status TlsSession::send() {
  {
    const std::lock_guard lock(mutex_);
    BIO* sealed = SSL_get_wbio(ssl_.get());
    try {
      outgoing_.resize(BIO_ctrl_pending(sealed));
    } catch (const std::bad_alloc&) {
      write_lock_.tear();  // The record cannot be taken back.
      return errno_status(ENOMEM, kWrite);
    }
    if (outgoing_.empty()) return absl::OkStatus();
    BIO_read(sealed, outgoing_.data(), static_cast<int>(outgoing_.size()));
  }
  absl::Status status = transport_->write_all(outgoing_);
  if (!status.ok()) write_lock_.tear();
  return status;
}

absl::StatusOr<std::size_t> TlsSession::read(std::span<char> buffer) {
  if (buffer.empty()) return empty_buffer_error(kRead);
  const absl::StatusOr<Semaphore::Permit> turn = read_lock_.acquire_permit();
  if (!turn.ok()) return reworded(turn.status(), kRead);
  if (closed_) return errno_status(EBADF, kRead);
  std::size_t size = 0;
  const absl::StatusOr<Progress> progress =
      complete(kRead, [&](SSL* ssl) { return read_record(ssl, buffer, size); });
  if (!progress.ok()) return progress.status();
  // The peer may have answered our own close.
  if (closed_) return errno_status(EBADF, kRead);
  return size;
}

absl::StatusOr<std::size_t> TlsSession::write_some(std::string_view data) {
  if (closed_ || notified_) return errno_status(closed_ ? EBADF : EPIPE, kWrite);
  if (write_lock_.is_torn()) return torn_error(kWrite);
  if (data.empty()) return 0;
  std::size_t size = 0;
  const absl::StatusOr<Progress> progress = complete(kWrite, [&](SSL* ssl) {
    return SSL_write_ex(ssl, data.data(), std::min(data.size(), kLargestWrite), &size);
  });
  if (!progress.ok()) return progress.status();
  if (*progress != Progress::done) return errno_status(EPIPE, kWrite);
  if (absl::Status status = send(); !status.ok()) return status;
  return size;
}

absl::StatusOr<std::size_t> TlsSession::write(std::string_view data) {
  return write_lock_.with_lock(kWrite, [&] { return write_some(data); });
}

absl::Status TlsSession::write_all(std::string_view data) {
  return write_lock_.write_all(kWrite, data,
                               [&](std::string_view rest) { return write_some(rest); });
}

absl::Status TlsSession::send_close_notify() {
  if (notified_) return absl::OkStatus();
  const auto seal = [this](SSL* ssl) {
    // OpenSSL refuses to shut down in the middle of a message.
    if (const int result = SSL_in_init(ssl) != 0 ? SSL_do_handshake(ssl) : 1; result <= 0)
      return result;
    notified_ = true;
    // Zero means that the peer's has not come yet, which is no failure.
    return SSL_shutdown(ssl) >= 0 ? 1 : -1;
  };
  const absl::Status sealed = complete(kWrite, seal).status();
  const absl::Status sent = send();  // After a failure, this is the alert.
  notification_size_ = outgoing_.size();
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
