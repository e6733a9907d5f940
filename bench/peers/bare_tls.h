#pragma once

// OpenSSL directly on a non-blocking socket.

#include <poll.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <fiberio/tls/identity.h>

#include "support/posix.h"
#include "support/require.h"

namespace fiberio::bench {

using SslContext = std::shared_ptr<SSL_CTX>;

// It reads ahead, so that a record's header and body take one syscall and not two.
inline SslContext make_ssl_context(const SSL_METHOD* method) {
  SslContext context(SSL_CTX_new(method), SSL_CTX_free);
  require(context != nullptr, "SSL_CTX_new failed");
  SSL_CTX_set_read_ahead(context.get(), 1);
  return context;
}

inline SslContext make_server_context(const tls::Identity& identity) {
  SslContext context = make_ssl_context(TLS_server_method());
  SSL_CTX* raw = context.get();
  require(SSL_CTX_use_certificate_chain_file(raw, identity.certificate_file.c_str()) == 1 &&
              SSL_CTX_use_PrivateKey_file(raw, identity.key_file.c_str(), SSL_FILETYPE_PEM) == 1,
          "OpenSSL refused the certificate");
  return context;
}

// The first reads and writes carry out the handshake.
class BareTlsStream {
 public:
  static constexpr std::size_t kRecordBytes = 16'384;

  // `set_role` is SSL_set_accept_state or SSL_set_connect_state.
  BareTlsStream(const SslContext& context, UniqueFd socket, void (*set_role)(SSL*))
      : socket_(std::move(socket)), ssl_(SSL_new(context.get()), SSL_free) {
    require(ssl_ != nullptr && SSL_set_fd(ssl(), socket_.get()) == 1, "SSL_new failed");
    set_role(ssl());
  }

  [[nodiscard]] SSL* ssl() const { return ssl_.get(); }
  [[nodiscard]] const UniqueFd& socket() const { return socket_; }
  UniqueFd take_socket() && { return std::move(socket_); }

  // These two give nothing if they would have to wait, and 0 once the connection has ended or
  // failed. A write that gave nothing must be repeated with the same data.
  std::optional<std::size_t> read(std::span<char> buffer) {
    return outcome(SSL_read(ssl(), buffer.data(), static_cast<int>(buffer.size())));
  }
  std::optional<std::size_t> write(std::string_view data) {
    return outcome(SSL_write(ssl(), data.data(), static_cast<int>(data.size())));
  }

  // Blocks the thread while the socket is full.
  void write_all(std::string_view data) {
    std::optional<std::size_t> written;
    while (!(written = write(data))) {
      pollfd room = {.fd = socket_.get(), .events = POLLOUT, .revents = 0};
      checked(poll(&room, 1, -1), "poll");
    }
    require(written == data.size(), "SSL_write failed");
  }

 private:
  std::optional<std::size_t> outcome(int result) {
    if (result > 0) return result;
    const int error = SSL_get_error(ssl(), result);
    if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE) return std::nullopt;
    ERR_clear_error();
    return 0;
  }

  UniqueFd socket_;
  std::unique_ptr<SSL, void (*)(SSL*)> ssl_;
};

}  // namespace fiberio::bench
