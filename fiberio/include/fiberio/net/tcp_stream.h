#pragma once

#include <optional>
#include <span>
#include <string_view>

#include <absl/status/statusor.h>

#include <fiberio/io/descriptor_stream.h>
#include <fiberio/net/address.h>
#include <fiberio/net/socket_options.h>

namespace fiberio {

// A TCP connection, with TCP_NODELAY on. DescriptorStream and Stream have the reads and writes.
class TcpStream final : public DescriptorStream {
 public:
  // Takes what resolve does, and connects to one of its addresses as below.
  static absl::StatusOr<TcpStream> connect(std::string_view host_and_port);
  static absl::StatusOr<TcpStream> connect(const Address& address);

  // Tries them in order, alternating between IPv6 and IPv4, and keeps the first to answer. The next
  // starts when one fails, or alongside it after 250 ms; sooner if the Timeout would otherwise not
  // reach them all. If all fail, the error is the earliest, and mentions the others.
  static absl::StatusOr<TcpStream> connect(std::span<const Address> addresses);

  // Takes over a connected socket, as FdStream::adopt does.
  static absl::StatusOr<TcpStream> adopt(int fd);

  [[nodiscard]] Address peer_address() const;
  [[nodiscard]] absl::StatusOr<Address> local_address() const;

  // Off at first, and with nullopt.
  absl::Status set_keepalive(std::optional<Keepalive> keepalive = Keepalive());
  absl::Status set_no_delay(bool on);
  absl::Status set_buffer_sizes(BufferSizes sizes);
  [[nodiscard]] absl::StatusOr<BufferSizes> buffer_sizes() const;

 private:
  friend class TcpListener;
  TcpStream(detail::Descriptor socket, const Address& peer, bool is_shared = false)
      : DescriptorStream(std::move(socket), {.kind = detail::StreamTarget::Kind::tcp,
                                             .is_shared = is_shared,
                                             .peer = peer.storage_}) {}
};

}  // namespace fiberio
