#pragma once

// What the clients of HttpServer have in common.

#include <chrono>
#include <optional>
#include <string>

#include "clients/http_server.h"
#include "clients/service.h"
#include "examples/certificate.h"

namespace fiberio::test {

// Makes each call as the POST that HttpServer expects.
class HttpConnection : public Connection {
 public:
  Reply echo(const std::string& text) final { return post("/echo", text); }
  absl::Status sleep(std::chrono::milliseconds time) final {
    return post("/sleep", std::to_string(time.count())).status();
  }

  absl::Status close_gate(const std::string& gate) final {
    return count_arrivals(gate).status();  // A new gate is closed.
  }
  absl::Status pass_gate(const std::string& gate) final { return post("/pass", gate).status(); }
  Reply count_arrivals(const std::string& gate) final { return post("/count", gate); }
  absl::Status open_gate(const std::string& gate) final { return post("/open", gate).status(); }

 private:
  // Returns the body of the response.
  virtual Reply post(const std::string& path, const std::string& body) = 0;
};

class HttpService : public Service {
 public:
  [[nodiscard]] int port() const final { return server_.port(); }

 protected:
  explicit HttpService(bool secure)
      : certificate_(secure ? std::make_optional<Certificate>() : std::nullopt) {}

  // It is empty if the server does not use TLS.
  [[nodiscard]] const std::optional<Certificate>& certificate() const { return certificate_; }

 private:
  static std::optional<tls::Server> tls_for(const std::optional<Certificate>& certificate) {
    if (!certificate) return std::nullopt;
    return tls::Server::create({.identities = {{certificate->file(), certificate->key()}}}).value();
  }

  std::optional<Certificate> certificate_;
  HttpServer server_{tls_for(certificate_)};
};

}  // namespace fiberio::test
