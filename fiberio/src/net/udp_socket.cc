// Making and configuring a UdpSocket. udp_receive.cc and udp_send.cc move the datagrams.

#include <fiberio/net/udp_socket.h>

#include "io/fd_operation.h"
#include "net/socket.h"
#include "net/udp_state.h"

namespace fiberio {

using detail::FdRef;
using detail::IoResult;

UdpSocket::UdpSocket(detail::Descriptor socket, bool is_wildcard)
    : socket_(std::move(socket)),
      peer_(std::make_shared<detail::UdpPeer>()),
      is_wildcard_(is_wildcard) {
  if (socket_.is_adopted()) peer_->ask_kernel(socket_.fd());
}

absl::StatusOr<UdpSocket> UdpSocket::from(absl::StatusOr<detail::Descriptor> socket) {
  if (!socket.ok()) return socket.status();
  const absl::StatusOr<Address> address = address_of(socket->ref(), detail::Side::local);
  if (!address.ok()) return address.status();
  const bool is_wildcard = detail::is_wildcard(*address);
  if (is_wildcard && socket->is_adopted())
    detail::ask_for_destinations(socket->fd(), address->is_ipv6());
  return UdpSocket(*std::move(socket), is_wildcard);
}

absl::StatusOr<UdpSocket> UdpSocket::bind(std::string_view host_and_port, BindOptions options) {
  return from(detail::bind_socket(host_and_port, SOCK_DGRAM, options));
}

absl::StatusOr<UdpSocket> UdpSocket::bind(const Address& address, BindOptions options) {
  return from(detail::bind_socket(address, SOCK_DGRAM, options));
}

absl::StatusOr<UdpSocket> UdpSocket::adopt(int fd) {
  return from(detail::adopt_socket(
      fd, {.name = "UDP socket", .protocol = IPPROTO_UDP, .type = SOCK_DGRAM}));
}

absl::Status UdpSocket::connect(const Address& peer) {
  const FdRef socket = socket_.ref();
  const IoResult result = call_on(socket, [&] {
    if (detail::kernel->connect(socket.fd, peer.data(), peer.size()) != 0) return -1;
    peer_->ask_kernel(socket.fd);
    return 0;
  });
  return to_status(result, [&] { return "connect to " + peer.to_string(); });
}

absl::StatusOr<Address> UdpSocket::local_address() const {
  return address_of(socket_.ref(), detail::Side::local);
}

absl::Status UdpSocket::set_buffer_sizes(BufferSizes sizes) {
  return detail::set_buffer_sizes(socket_.ref(), sizes);
}

absl::StatusOr<BufferSizes> UdpSocket::buffer_sizes() const {
  return detail::buffer_sizes(socket_.ref());
}

}  // namespace fiberio
