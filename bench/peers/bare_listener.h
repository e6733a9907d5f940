#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <cstdint>
#include <vector>

#include <fiberio/net/address.h>

#include "support/posix.h"

namespace fiberio::bench {

// What the servers on plain syscalls share. Each adds serve(connections), which accepts that
// many and returns when all have closed.
class BareListener {
 public:
  explicit BareListener(const Address& address) {
    checked(bind(socket_.get(), address.data(), address.size()), "bind");
    checked(listen(socket_.get(), SOMAXCONN), "listen");
  }

  [[nodiscard]] Address address() const {
    sockaddr_in storage = {};
    auto* bound = reinterpret_cast<sockaddr*>(&storage);
    socklen_t size = sizeof storage;
    checked(getsockname(socket_.get(), bound, &size), "getsockname");
    return {bound, size};
  }

 protected:
  static constexpr std::size_t kBufferBytes = 1024;
  static constexpr std::uint32_t kListenerKey = UINT32_MAX;

  // Each event with kListenerKey then stands for one call of accept. That spares the call that ends
  // in EAGAIN, for which the kernel makes a socket and throws it away.
  void watch_for_connections(Epoll& epoll) const {
    epoll.watch(socket_, kListenerKey, Trigger::level);
  }

  [[nodiscard]] UniqueFd accept(int flags = 0) const {
    return UniqueFd(
        checked(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | flags), "accept4"));
  }

  [[nodiscard]] std::vector<UniqueFd> accept_all(int connections, int flags = 0) const {
    std::vector<UniqueFd> sockets;
    sockets.reserve(connections);
    for (int i = 0; i < connections; ++i) sockets.push_back(accept(flags));
    return sockets;
  }

 private:
  UniqueFd socket_ = tcp_socket();
};

}  // namespace fiberio::bench
