#pragma once

// The operations that TCP, UDP and Unix sockets share.

#include <sys/socket.h>

#include <optional>
#include <string_view>

#include <fiberio/io/detail/descriptor.h>
#include <fiberio/net/address.h>
#include <fiberio/net/socket_options.h>
#include <fiberio/reactor/detail/unique_fd.h>

namespace fiberio::detail {

// The socket is non-blocking and close-on-exec, and for TCP has TCP_NODELAY. On failure it is
// empty, and errno is set.
UniqueFd open_socket(int family, int type);

// Binds a new socket of the type to the first of the name's addresses that this machine has, IPv4
// first. A stream socket also listens.
absl::StatusOr<Descriptor> bind_socket(std::string_view host_and_port, int type,
                                       BindOptions options);
absl::StatusOr<Descriptor> bind_socket(const Address& address, int type, BindOptions options);
bool start_listening(int fd);

// Waits for a connection. The value is the new descriptor, which the caller must close. `peer` is
// null for a Unix listener.
IoResult accept_socket(const Descriptor& socket, Address* peer);

// Has a UDP socket say, with each datagram, which of the machine's addresses it was sent to.
bool ask_for_destinations(int fd, bool is_ipv6);
// Whether the address stands for every interface.
bool is_wildcard(const Address& address);

struct SocketKind {
  const char* name;
  int protocol = 0;  // It is 0 for Unix sockets.
  int type = SOCK_STREAM;
  bool listens = false;
};
// Checks the kind of socket, and then calls Descriptor::adopt.
absl::StatusOr<Descriptor> adopt_socket(int fd, const SocketKind& wanted);

enum class Side : bool { local, peer };
// Returns nothing on failure, and sets errno. The caller must keep the descriptor open.
std::optional<Address> ask_for_address(int fd, Side side);
absl::StatusOr<Address> address_of(FdRef socket, Side side);

absl::Status set_option(FdRef socket, int level, int option, int value, const char* name);
absl::Status set_buffer_sizes(FdRef socket, BufferSizes sizes);
absl::StatusOr<BufferSizes> buffer_sizes(FdRef socket);

}  // namespace fiberio::detail
