#include <netinet/tcp.h>

#include <algorithm>
#include <limits>

#include <fiberio/net/tcp_stream.h>

#include "net/socket.h"

namespace fiberio {
namespace {

// A duration that is out of range stays out of range, so that the kernel refuses it.
int to_int(std::chrono::seconds duration) {
  return static_cast<int>(std::clamp<long>(duration.count(), -1, std::numeric_limits<int>::max()));
}

}  // namespace

absl::StatusOr<TcpStream> TcpStream::adopt(int fd) {
  auto socket = detail::adopt_socket(fd, {.name = "TCP connection", .protocol = IPPROTO_TCP});
  if (!socket.ok()) return socket.status();
  // If it has been reset since it was checked, the first read says so.
  const Address peer = address_of(socket->ref(), detail::Side::peer).value_or(Address());
  return TcpStream(*std::move(socket), peer, /*is_shared=*/true);
}

Address TcpStream::peer_address() const {
  return {reinterpret_cast<const sockaddr*>(&target().peer), sizeof target().peer};
}

absl::StatusOr<Address> TcpStream::local_address() const {
  return address_of(descriptor().ref(), detail::Side::local);
}

absl::Status TcpStream::set_keepalive(std::optional<Keepalive> keepalive) {
  const detail::FdRef socket = descriptor().ref();
  absl::Status status;
  const auto set = [&](int level, int option, int value, const char* name) {
    if (status.ok()) status = set_option(socket, level, option, value, name);
  };
  if (keepalive) {
    set(IPPROTO_TCP, TCP_KEEPIDLE, to_int(keepalive->idle), "the keepalive idle time");
    set(IPPROTO_TCP, TCP_KEEPINTVL, to_int(keepalive->interval), "the keepalive interval");
    set(IPPROTO_TCP, TCP_KEEPCNT, keepalive->probes, "the keepalive probes");
  }
  set(SOL_SOCKET, SO_KEEPALIVE, keepalive ? 1 : 0, "SO_KEEPALIVE");
  return status;
}

absl::Status TcpStream::set_no_delay(bool on) {
  return set_option(descriptor().ref(), IPPROTO_TCP, TCP_NODELAY, on ? 1 : 0, "TCP_NODELAY");
}

absl::Status TcpStream::set_buffer_sizes(BufferSizes sizes) {
  return detail::set_buffer_sizes(descriptor().ref(), sizes);
}

absl::StatusOr<BufferSizes> TcpStream::buffer_sizes() const {
  return detail::buffer_sizes(descriptor().ref());
}

}  // namespace fiberio
