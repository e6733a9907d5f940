#pragma once

#include <sys/socket.h>

#include <array>
#include <vector>

#include "peers/bare_listener.h"
#include "support/posix.h"

namespace fiberio::bench {

// An edge-triggered epoll loop that makes one recv and one send for each request. It is right only
// for a client that keeps one short message in flight. What connection i receives is sent on
// connection i ^ partner_bit.
template <unsigned partner_bit>
class BareForwarder : public BareListener {
 public:
  using BareListener::BareListener;

  void serve(int connections) const {
    const std::vector<UniqueFd> sockets = accept_all(connections, SOCK_NONBLOCK);
    Epoll epoll;
    for (int i = 0; i < connections; ++i) epoll.watch(sockets[i], i);

    std::array<char, kBufferBytes> buffer = {};
    for (int open = connections; open > 0;) {
      for (const epoll_event& event : epoll.wait()) {
        const int fd = sockets[event.data.u32].get();
        const auto size = checked(recv(fd, buffer.data(), buffer.size(), 0), "recv");
        if (size == 0) {
          --open;
        } else {
          const int partner = sockets[event.data.u32 ^ partner_bit].get();
          checked(send(partner, buffer.data(), size, MSG_NOSIGNAL), "send");
        }
      }
    }
  }
};

using BareEchoServer = BareForwarder<0>;
using BareRelay = BareForwarder<1>;

}  // namespace fiberio::bench
