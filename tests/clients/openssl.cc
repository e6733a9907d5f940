#include <array>
#include <memory>
#include <stdexcept>
#include <string>

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "clients/http_service.h"

namespace fiberio::test {
namespace {

// OpenSSL makes the socket, which is a blocking one, and every call on it.
class OpenSslConnection final : public HttpConnection {
 public:
  explicit OpenSslConnection(SSL_CTX* context) : ssl_(SSL_new(context), SSL_free) {}

  static Connected open(int port, SSL_CTX* context) {
    auto connection = std::make_unique<OpenSslConnection>(context);
    SSL* ssl = connection->ssl_.get();
    BIO* socket = BIO_new_connect((std::string(kLoopback) + ":" + std::to_string(port)).c_str());
    SSL_set_bio(ssl, socket, socket);
    BIO_set_conn_mode(socket, BIO_SOCK_NODELAY);
    if (BIO_do_connect(socket) != 1) return failure("BIO_do_connect");
    if (SSL_connect(ssl) != 1) return failure("SSL_connect");
    return connection;
  }

 private:
  // Empties the thread's error queue into the message.
  static absl::Status failure(std::string message) {
    while (const auto error = ERR_get_error()) {
      std::array<char, 256> text = {};
      ERR_error_string_n(error, text.data(), text.size());
      message.append(", ").append(text.data());
    }
    return absl::UnavailableError(message);
  }

  Reply post(const std::string& path, const std::string& body) override {
    const std::string request = http_message("POST " + path + " HTTP/1.1", body);
    if (SSL_write(ssl_.get(), request.data(), static_cast<int>(request.size())) <= 0) {
      return failure("SSL_write");
    }
    std::string head;
    while (!head.ends_with(kEndOfHead)) {
      const Reply byte = read_exact(1);
      if (!byte.ok()) return byte.status();
      head += *byte;
    }
    return read_exact(content_length(head));
  }

  Reply read_exact(std::size_t size) {
    std::string data(size, 0);
    for (std::size_t done = 0; done < size;) {
      const int count = SSL_read(ssl_.get(), &data[done], static_cast<int>(size - done));
      if (count <= 0) return failure("SSL_read");
      done += count;
    }
    return data;
  }

  std::unique_ptr<SSL, decltype(&SSL_free)> ssl_;
};

// All connections share one context, as they do in most programs.
class OpenSsl final : public HttpService {
 public:
  OpenSsl() : HttpService(/*secure=*/true) {
    SSL_CTX_set_verify(context_.get(), SSL_VERIFY_PEER, nullptr);
    if (SSL_CTX_load_verify_file(context_.get(), certificate()->file().c_str()) != 1) {
      throw std::runtime_error("OpenSSL cannot load " + certificate()->file());
    }
  }

  [[nodiscard]] Connected connect_to(int port) const override {
    return OpenSslConnection::open(port, context_.get());
  }

 private:
  std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context_{SSL_CTX_new(TLS_client_method()),
                                                             SSL_CTX_free};
};

}  // namespace

std::unique_ptr<Service> start_openssl() { return std::make_unique<OpenSsl>(); }

}  // namespace fiberio::test
