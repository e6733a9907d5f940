#pragma once

// What simulated TCP and UDP sockets share: an address on their host, and options.

#include <cstdint>
#include <memory>
#include <optional>

#include "simulation/network.h"
#include "simulation/open_file.h"

namespace fiberio::detail {

// A host, as host_of gives it, and a port.
struct SocketName {
  static SocketName of(const Address& address) {
    return {.host = host_of(address), .port = address.port()};
  }
  bool operator==(const SocketName& other) const {
    return port == other.port && IN6_ARE_ADDR_EQUAL(&host, &other.host);
  }

  in6_addr host = {};
  std::uint16_t port = 0;
};

class SimulatedSocket : public OpenFile, public std::enable_shared_from_this<SimulatedSocket> {
 public:
  ~SimulatedSocket() override { leave_host(); }

  IoResult bind(const Address& address) final;
  IoResult get_local_address(Address& address) const final;
  IoResult get_option(int level, int name) override;
  IoResult set_option(int level, int name, int value) override;

  // Its host has crashed. It must leave the host.
  virtual void crash() = 0;

 protected:
  // The values are those that getsockopt gives. The defaults are Linux's, except that TCP's buffers
  // do not grow.
  struct Options {
    int send_buffer = 128 * 1024;
    int receive_buffer = 128 * 1024;
    int reuse_address = 0;
    int reuse_port = 0;
    int resets_on_close = 0;
    int keepalive = 0;
    int keepalive_idle = 7200;
    int keepalive_interval = 75;
    int keepalive_probes = 9;
    int no_delay = 0;
  };

  // Where a packet goes, and whom it seems to come from.
  struct Route {
    [[nodiscard]] History::Place destination() const { return node->place(to.port); }

    Node* node;
    SocketName from;
    SocketName to;
  };

  SimulatedSocket(Network& network, Node& node, int family, int type)
      : network_(network), node_(node), family_(family), type_(type) {
    if (family == AF_INET) local_.host = mapped({INADDR_ANY});
  }

  // Whether the socket takes what is newly sent to its address, and so keeps others from binding
  // it.
  [[nodiscard]] virtual bool is_open_to(const SocketName* from) const = 0;

  // Gives the socket a port if it has none, and finds the way to the address.
  IoResult find_route(const Address& address, Route& route);
  // The socket of this one's type that takes what is sent that way, or null.
  [[nodiscard]] SimulatedSocket* find_receiver(const Route& route) const;
  // Port 0 stands for any that is free.
  IoResult join_host(SocketName name);
  void leave_host();

  [[nodiscard]] Address to_address(const SocketName& name) const;
  [[nodiscard]] History::Place place() const { return node_.place(local_.port); }
  IoResult take_error() { return IoResult::failure(std::exchange(error_, 0)); }

  Network& network_;
  Node& node_;
  const int family_;
  const int type_;
  SocketName local_;
  Options options_;
  int error_ = 0;  // It is for the next call, which takes it.

 private:
  struct KnownOption;

  static const KnownOption* find_option(int level, int name);
  [[nodiscard]] bool clashes_at(const SocketName& name) const;
  [[nodiscard]] std::uint16_t choose_port() const;

  std::optional<decltype(Node::sockets)::iterator> entry_;
};

}  // namespace fiberio::detail
