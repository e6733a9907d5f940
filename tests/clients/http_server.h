#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include <fiberio/fiberio.h>
#include <fiberio/tls.h>

#include "clients/service.h"

namespace fiberio::test {

inline constexpr const char* kEndOfHead = "\r\n\r\n";

inline std::string http_message(const std::string& first_line, const std::string& body) {
  return first_line + "\r\nContent-Length: " + std::to_string(body.size()) + kEndOfHead + body;
}

inline std::string word_after(const std::string& marker, const std::string& text) {
  const std::string rest = text.substr(text.find(marker)).substr(marker.size());
  return rest.substr(0, rest.find_first_of(" \r"));
}

inline std::size_t content_length(const std::string& head) {
  return std::stoul(word_after("Content-Length: ", head));
}

// Serves an HttpConnection: the path of a POST names the call, and its body is the argument. It has
// a thread of its own, so it answers even a client that blocks its worker.
class HttpServer {
 public:
  explicit HttpServer(std::optional<tls::Server> tls) : tls_(std::move(tls)) {}

  [[nodiscard]] int port() const { return listener_.local_address().port(); }

 private:
  struct Gate {
    int arrivals = 0;
    Event opened;
  };

  absl::Status serve_all() {
    const auto handle = [this](TcpStream client) {
      if (!tls_) return converse(client);
      tls::TlsStream secure = tls_->handshake(std::move(client)).value();
      converse(secure);
    };
    // Clients leave at any point, which ends their handlers with an exception.
    return serve(listener_, handle, {.on_error = [](const absl::Status&) {}}).status();
  }

  void converse(Stream& stream) {
    BufferedReader reader(stream);
    while (true) {
      const std::string head = reader.read_until(kEndOfHead).value();
      const std::string body =
          answer(word_after("POST /", head), reader.read_exact(content_length(head)).value());
      if (!stream.write_all(http_message("HTTP/1.1 200 OK", body)).ok()) return;
    }
  }

  std::string answer(const std::string& call, std::string argument) {
    if (call == "count") return std::to_string(gates_[argument].arrivals);
    if (call == "open") gates_[argument].opened.set();
    if (call == "pass") {
      ++gates_[argument].arrivals;
      gates_[argument].opened.wait().IgnoreError();  // It fails only as the server stops.
    }
    if (call == "sleep") {
      this_fiber::sleep_for(std::chrono::milliseconds(std::stoi(argument))).IgnoreError();
    }
    return argument;
  }

  std::optional<tls::Server> tls_;
  std::map<std::string, Gate> gates_;  // Only the one worker touches it.
  TcpListener listener_ = TcpListener::bind(std::string(kLoopback) + ":0").value();
  Runtime runtime_{{.workers = 1}};
  Fiber<absl::Status> server_ = runtime_.spawn([this] { return serve_all(); });
};

}  // namespace fiberio::test
