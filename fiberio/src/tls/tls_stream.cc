#include <cerrno>
#include <type_traits>

#include <fiberio/tls/tls_stream.h>

#include "tls/session.h"

namespace fiberio::tls {
namespace {

using detail::TlsSession;

// The call holds a share in the session, so the stream may be destroyed while it waits.
template <class Result, class... Args>
[[gnu::always_inline]] inline Result call(const std::shared_ptr<TlsSession>& held,
                                          Result (TlsSession::*method)(Args...),
                                          std::type_identity_t<Args>... args) {
  const std::shared_ptr session = held;
  if (session == nullptr) return detail::errno_status(EBADF, "a TlsStream that was moved from");
  return ((*session).*method)(args...);
}

std::string ask(const std::shared_ptr<TlsSession>& session, std::string (*query)(SSL*)) {
  return session != nullptr ? session->ask(query) : std::string();
}

}  // namespace

TlsStream& TlsStream::operator=(TlsStream&& other) noexcept {
  TlsStream former(std::move(other));
  std::swap(session_, former.session_);
  Stream::operator=(std::move(former));
  return *this;
}

TlsStream::~TlsStream() {
  if (session_ != nullptr) session_->close(false);
}

void TlsStream::close() {
  drop_unread();
  if (const std::shared_ptr session = session_) session->close(true);
}

absl::StatusOr<std::size_t> TlsStream::read_some(std::span<char> buffer) {
  detail::LazyBuffer fixed(buffer);
  return call(session_, &TlsSession::read, fixed);
}

absl::StatusOr<std::size_t> TlsStream::read_lazily(detail::LazyBuffer& buffer) {
  return call(session_, &TlsSession::read, buffer);
}

absl::StatusOr<bool> TlsStream::check_readable(ReadCheck& check) {
  return session_ != nullptr ? session_->check_readable(check) : true;
}

absl::StatusOr<std::size_t> TlsStream::write(std::string_view data) {
  return call(session_, &TlsSession::write, data);
}

absl::Status TlsStream::write_all(std::string_view data) {
  return call(session_, &TlsSession::write_all, data);
}

absl::Status TlsStream::shutdown_write() { return call(session_, &TlsSession::shutdown_write); }

absl::Status TlsStream::finish() {
  drop_unread();
  return call(session_, &TlsSession::finish);
}

std::size_t TlsStream::in_transit() const {
  return session_ != nullptr ? session_->in_transit() : 0;
}

std::string TlsStream::alpn() const {
  return ask(session_, [](SSL* ssl) {
    const unsigned char* protocol = nullptr;
    unsigned size = 0;
    SSL_get0_alpn_selected(ssl, &protocol, &size);
    return std::string(protocol, protocol + size);
  });
}

std::string TlsStream::server_name() const {
  return ask(session_, [](SSL* ssl) {
    const char* name = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name);
    return std::string(name != nullptr ? name : "");
  });
}

std::string TlsStream::peer_subject() const {
  return ask(session_, [](SSL* ssl) {
    const X509* certificate = SSL_get0_peer_certificate(ssl);
    const std::unique_ptr<BIO, detail::FreeWith<BIO_free>> text(BIO_new(BIO_s_mem()));
    if (certificate == nullptr || text == nullptr) return std::string();
    X509_NAME_print_ex(text.get(), X509_get_subject_name(certificate), 0, XN_FLAG_RFC2253);
    char* data = nullptr;
    const long size = BIO_get_mem_data(text.get(), &data);
    return std::string(data, data + size);
  });
}

std::string TlsStream::version() const {
  return ask(session_, [](SSL* ssl) { return std::string(SSL_get_version(ssl)); });
}

bool TlsStream::was_resumed() const {
  return session_ != nullptr && session_->ask(SSL_session_reused) == 1;
}

}  // namespace fiberio::tls
