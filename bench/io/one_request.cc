// Connections that each make one request.

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <utility>

#include <fiberio/fiberio.h>

#include "io/io.h"
#include "peers/bare_listener.h"
#include "workloads/both_backends.h"
#include "workloads/echo_driver.h"
#include "workloads/fiber_listener.h"

namespace fiberio::bench {
namespace {

class OneRequestServer : public FiberListener {
 public:
  using FiberListener::FiberListener;

  void serve(int connections) {
    serve_until(connections, [](TcpStream& stream) {
      std::array<char, 1024> buffer;
      const std::size_t size = require_ok(stream.read(buffer));
      require_ok(stream.write_all({buffer.data(), size}));
    });
  }
};

// It reads as soon as it has accepted, and has epoll watch only a connection whose request is late.
class BareOneRequestServer : public BareListener {
 public:
  using BareListener::BareListener;

  void serve(int connections) const {
    Epoll epoll;
    watch_for_connections(epoll);
    while (connections > 0) {
      for (const epoll_event& event : epoll.wait()) {
        const bool is_new = event.data.u32 == kListenerKey;
        UniqueFd socket = is_new ? accept(SOCK_NONBLOCK) : UniqueFd(event.data.fd);
        if (answer(socket)) {
          --connections;
          continue;
        }
        if (is_new) epoll.watch(socket, socket.get());
        static_cast<void>(socket.release());  // The key of its event holds it meanwhile.
      }
    }
  }

 private:
  static bool answer(const UniqueFd& socket) {
    std::array<char, kBufferBytes> buffer;
    const auto size = unless_blocked(recv(socket.get(), buffer.data(), buffer.size(), 0), "recv");
    if (size) checked(send(socket.get(), buffer.data(), *size, MSG_NOSIGNAL), "send");
    return size.has_value();
  }
};

}  // namespace

Workload one_request_connections() {
  constexpr int kAtOnce = 16;
  constexpr auto kMode = EchoClient::Mode::connection_per_request;
  return {.name = "serve",
          .operations = 5000,
          .contenders = beside_floor(EchoDriver<OneRequestServer>{kAtOnce, kMode},
                                     EchoDriver<BareOneRequestServer>{kAtOnce, kMode}),
          .rows = {{"serve, one request each, CPU", kServerCpu, "us/request", times_floor(1.05)}}};
}

}  // namespace fiberio::bench
