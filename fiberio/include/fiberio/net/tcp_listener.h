#pragma once

#include <string_view>
#include <utility>

#include <absl/status/statusor.h>

#include <fiberio/io/detail/descriptor.h>
#include <fiberio/net/address.h>
#include <fiberio/net/socket_options.h>
#include <fiberio/net/tcp_stream.h>

namespace fiberio {

// A listening TCP socket. Any fibers and threads may use it at once.
class TcpListener {
 public:
  // Takes what resolve does, and waits only to look up a name; of its addresses it binds one, IPv4
  // if possible. Port 0 picks a free one. "[::]:80" is every interface, IPv4 and IPv6.
  static absl::StatusOr<TcpListener> bind(std::string_view host_and_port, BindOptions options = {});
  static absl::StatusOr<TcpListener> bind(const Address& address, BindOptions options = {});

  // Takes over a listening socket, as FdStream::adopt does. On a blocking one each accept takes a
  // short-lived thread, so set O_NONBLOCK first if nobody who shares it minds.
  static absl::StatusOr<TcpListener> adopt(int fd);

  // Waits for a connection, passing over any that died in the queue. Fails by interruption or with
  // the syscall's errno: EMFILE, say, or EBADF once closed. A failed call has taken no connection.
  absl::StatusOr<TcpStream> accept();

  [[nodiscard]] Address local_address() const { return address_; }
  // -1 once closed.
  [[nodiscard]] int fd() const { return socket_.fd(); }

  // Fails the calls that are waiting, and returns once the port is free. Closing twice is harmless,
  // and destruction closes.
  void close() { socket_.close_and_wait(); }
  // As close, but hands the descriptor over instead.
  absl::StatusOr<int> release() { return socket_.release(); }

 private:
  static absl::StatusOr<TcpListener> from(absl::StatusOr<detail::Descriptor> socket);
  TcpListener(detail::Descriptor socket, const Address& address)
      : socket_(std::move(socket)), address_(address) {}

  detail::Descriptor socket_;
  Address address_;
};

}  // namespace fiberio
