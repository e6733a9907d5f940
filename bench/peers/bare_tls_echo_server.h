#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "peers/bare_listener.h"
#include "peers/bare_tls.h"

namespace fiberio::bench {

// A level-triggered epoll loop, so that a short request needs no read that ends in EAGAIN. It is
// right only for a client that goes on reading while it writes.
class BareTlsEchoServer : public BareListener {
 public:
  BareTlsEchoServer(const Address& address, SslContext context)
      : BareListener(address), context_(std::move(context)) {}

  void serve(int connections) const {
    std::vector<std::optional<BareTlsStream>> streams;
    Epoll epoll;
    watch_for_connections(epoll);
    while (connections > 0) {
      for (const epoll_event& event : epoll.wait()) {
        if (event.data.u32 == kListenerKey) {
          UniqueFd socket = accept(SOCK_NONBLOCK);
          epoll.watch(socket, static_cast<std::uint32_t>(streams.size()), Trigger::level);
          streams.emplace_back(std::in_place, context_, std::move(socket), SSL_set_accept_state);
        } else if (!echo(*streams[event.data.u32])) {
          streams[event.data.u32].reset();
          --connections;
        }
      }
    }
  }

 private:
  // Returns whether the connection is still open.
  static bool echo(BareTlsStream& stream) {
    std::array<char, BareTlsStream::kRecordBytes> buffer;
    while (const std::optional<std::size_t> size = stream.read(buffer)) {
      if (*size == 0) return false;
      stream.write_all({buffer.data(), *size});
      if (*size < buffer.size() && SSL_has_pending(stream.ssl()) == 0) break;
    }
    return true;
  }

  SslContext context_;
};

}  // namespace fiberio::bench
