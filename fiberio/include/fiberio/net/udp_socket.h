#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include <absl/status/statusor.h>

#include <fiberio/io/detail/descriptor.h>
#include <fiberio/net/address.h>
#include <fiberio/net/socket_options.h>

namespace fiberio {

namespace detail {
class UdpPeer;
}

// A UDP socket. Any fibers and threads may use it at once. Calls fail by interruption or with the
// syscall's errno.
class UdpSocket {
 public:
  struct Datagram {
    std::size_t size = 0;    // In the buffer. Zero is an empty datagram, not an end.
    Address sender;          // send_to answers it, or a copy of it, from the address that it asked.
    bool truncated = false;  // The rest did not fit, and is gone. 65,527 bytes always suffice.
  };
  // NOLINTBEGIN(readability-redundant-member-init): these let callers name only some fields.
  // A place for receive_batch to put one datagram.
  struct Slot {
    std::span<char> buffer;
    Datagram datagram = {};
  };
  // One datagram for send_batch. Without a peer it goes where send would send it.
  struct Message {
    std::string_view data;
    std::optional<Address> peer = std::nullopt;
  };
  // NOLINTEND(readability-redundant-member-init)

  // These take the same arguments as TcpListener's, and fail in the same ways.
  static absl::StatusOr<UdpSocket> bind(std::string_view host_and_port, BindOptions options = {});
  static absl::StatusOr<UdpSocket> bind(const Address& address, BindOptions options = {});
  static absl::StatusOr<UdpSocket> adopt(int fd);

  // Sets the peer for send, and hears from nobody else: what others have sent already is dropped.
  // Calls then also report ECONNREFUSED.
  absl::Status connect(const Address& peer);

  // Wait for room, and send the whole datagram or nothing.
  absl::Status send_to(std::string_view data, const Address& peer);
  absl::Status send(std::string_view data);

  // Waits for one datagram. An empty buffer is kInvalidArgument.
  absl::StatusOr<Datagram> receive(std::span<char> buffer);

  // Waits for one datagram, takes what else is there, and returns how many of the first slots it
  // has filled. It may overwrite the others. No slots, or an empty buffer, is kInvalidArgument. An
  // error that follows the first datagram is left for the next call.
  absl::StatusOr<std::size_t> receive_batch(std::span<Slot> slots);
  // Waits for room, sends the messages in order, and returns how many it has sent. It fails only if
  // the first cannot be sent. After a short count, call it with the rest to learn the cause.
  absl::StatusOr<std::size_t> send_batch(std::span<const Message> messages);

  [[nodiscard]] absl::StatusOr<Address> local_address() const;
  absl::Status set_buffer_sizes(BufferSizes sizes);
  [[nodiscard]] absl::StatusOr<BufferSizes> buffer_sizes() const;

  // These are like TcpListener's, but close does not wait for the port to be free.
  [[nodiscard]] int fd() const { return socket_.fd(); }
  void close() { socket_.close(); }
  absl::StatusOr<int> release() { return socket_.release(); }

 private:
  static absl::StatusOr<UdpSocket> from(absl::StatusOr<detail::Descriptor> socket);
  class Receiver;
  class Sender;
  UdpSocket(detail::Descriptor socket, bool is_wildcard);

  detail::Descriptor socket_;
  std::shared_ptr<detail::UdpPeer> peer_;
  bool is_wildcard_;
};

}  // namespace fiberio
