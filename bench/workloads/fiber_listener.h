#pragma once

#include <atomic>

#include <fiberio/fiberio.h>

#include "workloads/subject.h"

namespace fiberio::bench {

// What the servers on fibers share. As with BareListener, each adds serve(connections).
class FiberListener {
 public:
  explicit FiberListener(const Address& address)
      : listener_(require_ok(TcpListener::bind(address))) {}

  [[nodiscard]] Address address() const { return listener_.local_address(); }

 protected:
  TcpStream accept() { return require_ok(listener_.accept()); }

  // Runs fiberio::serve until the handler has returned that many times.
  template <class Handler>
  void serve_until(int connections, const Handler& handler) {
    std::atomic<int> left = connections;
    require_ok(fiberio::serve(listener_, [&](TcpStream& stream) {
      handler(stream);
      if (--left == 0) listener_.close();
    }));
  }

 private:
  TcpListener listener_;
};

}  // namespace fiberio::bench
