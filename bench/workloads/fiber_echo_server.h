#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include <fiberio/fiberio.h>

#include "workloads/fiber_listener.h"
#include "workloads/subject.h"

namespace fiberio::bench {

inline std::size_t read_request(TcpStream& stream, std::span<char> buffer) {
  return require_ok(stream.read(buffer));
}

// A fiber for each connection, written as a user would. It sends back whatever `read` gets.
template <auto read = read_request>
class FiberEchoServer : public FiberListener {
 public:
  using FiberListener::FiberListener;

  void serve(int connections) {
    std::vector<Fiber<>> fibers;
    fibers.reserve(connections);
    for (int i = 0; i < connections; ++i) {
      TcpStream stream = accept();
      const int fd = stream.fd();
      fibers.push_back(spawn({.fd = fd}, [own = std::move(stream)]() mutable { echo_all(own); }));
    }
    for (Fiber<>& fiber : fibers) fiber.join();
  }

 private:
  static void echo_all(TcpStream& stream) {
    std::array<char, 1024> buffer = {};
    while (const std::size_t size = read(stream, buffer)) {
      require_ok(stream.write_all({buffer.data(), size}));
    }
  }
};

}  // namespace fiberio::bench
