#pragma once

// Unmodified blocking client libraries, each with a server on loopback, behind one interface. The
// tests and the benchmarks share them.

#include <array>
#include <chrono>
#include <memory>
#include <string>

#include <absl/status/statusor.h>

namespace fiberio::test {

// A failure carries the library's own message.
using Reply = absl::StatusOr<std::string>;

// Each call is one request, made through the library's blocking interface.
class Connection {
 public:
  virtual ~Connection() = default;

  virtual Reply echo(const std::string& text) = 0;
  // The server takes that long to answer.
  virtual absl::Status sleep(std::chrono::milliseconds time) = 0;

  // A gate holds requests on the server, until the connection that closed it opens it. Its name is
  // a number, and is good for one use.
  virtual absl::Status close_gate(const std::string& gate) = 0;
  virtual absl::Status pass_gate(const std::string& gate) = 0;
  virtual Reply count_arrivals(const std::string& gate) = 0;
  virtual absl::Status open_gate(const std::string& gate) = 0;
};

using Connected = absl::StatusOr<std::unique_ptr<Connection>>;

// A running server, which stops with this object or with the thread that started it.
class Service {
 public:
  virtual ~Service() = default;

  [[nodiscard]] virtual int port() const = 0;

  // These return once the server has answered.
  [[nodiscard]] Connected connect() const { return connect_to(port()); }
  [[nodiscard]] virtual Connected connect_to(int loopback_port) const = 0;
};

// These wait until the server is ready, and throw if it fails. Its programs must be on the PATH.
std::unique_ptr<Service> start_redis();
std::unique_ptr<Service> start_postgres();
std::unique_ptr<Service> start_mariadb();
std::unique_ptr<Service> start_http();
std::unique_ptr<Service> start_https();
std::unique_ptr<Service> start_openssl();

struct Client {
  const char* name;
  std::unique_ptr<Service> (*start_server)();
};

inline constexpr std::array<Client, 6> kClients = {{{"hiredis", start_redis},
                                                    {"libpq", start_postgres},
                                                    {"mariadb", start_mariadb},
                                                    {"curl_http", start_http},
                                                    {"curl_https", start_https},
                                                    {"openssl", start_openssl}}};

inline constexpr const char* kLoopback = "127.0.0.1";

inline std::string in_seconds(std::chrono::duration<double> time) {
  return std::to_string(time.count());
}

}  // namespace fiberio::test
