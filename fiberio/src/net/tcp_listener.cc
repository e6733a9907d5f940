#include <fiberio/net/tcp_listener.h>

#include "base/status.h"
#include "net/socket.h"

namespace fiberio {

absl::StatusOr<TcpListener> TcpListener::from(absl::StatusOr<detail::Descriptor> socket) {
  if (!socket.ok()) return socket.status();
  const absl::StatusOr<Address> address = address_of(socket->ref(), detail::Side::local);
  if (!address.ok()) return address.status();
  return TcpListener(*std::move(socket), *address);
}

absl::StatusOr<TcpListener> TcpListener::bind(std::string_view host_and_port, BindOptions options) {
  return from(detail::bind_socket(host_and_port, SOCK_STREAM, options));
}

absl::StatusOr<TcpListener> TcpListener::bind(const Address& address, BindOptions options) {
  return from(detail::bind_socket(address, SOCK_STREAM, options));
}

absl::StatusOr<TcpListener> TcpListener::adopt(int fd) {
  return from(detail::adopt_socket(
      fd, {.name = "listening TCP socket", .protocol = IPPROTO_TCP, .listens = true}));
}

absl::StatusOr<TcpStream> TcpListener::accept() {
  const Address address = address_;  // The listener may be gone after the wait.
  const bool adopted = socket_.is_adopted();
  Address peer;
  const detail::IoResult result = accept_socket(socket_, &peer);
  if (!result.ok()) return to_status(result, [&] { return "accept on " + address.to_string(); });
  TcpStream stream(detail::Descriptor(detail::UniqueFd(static_cast<int>(result.value))), peer);
  // It may have been queued before its listener had the option to pass on.
  if (adopted) stream.set_no_delay(true).IgnoreError();
  return stream;
}

}  // namespace fiberio
