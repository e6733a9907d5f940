#include "net/socket.h"

#include <netinet/tcp.h>

#include <algorithm>
#include <limits>

#include <absl/strings/str_cat.h>

#include <fiberio/runtime/errors.h>

#include "io/blocking_file.h"
#include "io/fd_operation.h"
#include "io/fd_state.h"
#include "io/socket_option.h"
#include "net/blocking_accept.h"

namespace fiberio::detail {
namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

int set_raw_option(int fd, int level, int option, int value) {
  return kernel->setsockopt(fd, level, option, &value, sizeof value);
}

// Linux reports a queued connection's own network error from accept.
bool is_dead_connection(int error) {
  return error == ECONNABORTED || error == EPROTO || error == ENETDOWN || error == ENETUNREACH ||
         error == EHOSTDOWN || error == EHOSTUNREACH || error == ENONET || error == ENOPROTOOPT;
}

// A Unix listener that is shut down stays readable, and gives EINVAL only to an accept that blocks.
IoResult explain_empty_queue(int unix_listener) {
  pollfd polled = {.fd = unix_listener, .events = POLLRDHUP, .revents = 0};
  if (const IoResult result = poll_now(polled); !result.ok()) return result;
  return polled.revents != 0 ? IoResult::failure(EINVAL) : kWouldBlock;
}

IoResult accept_from_blocking(FdOperation& readable, absl::FunctionRef<int(int)> accept) {
  const FdRef listener = readable.ref();
  const IoResult ready = readable.retry([&] { return probe(listener.fd, Direction::read); });
  return ready.ok() ? accept_on_thread(listener, accept) : ready;
}

bool prepare_to_bind(int fd, const Address& address, int type, BindOptions options) {
  // Without SO_REUSEADDR a server could not restart at once; for UDP it would share the port.
  return (type != SOCK_STREAM || set_raw_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) == 0) &&
         (!options.reuse_port || set_raw_option(fd, SOL_SOCKET, SO_REUSEPORT, 1) == 0) &&
         (type != SOCK_DGRAM || !is_wildcard(address) ||
          ask_for_destinations(fd, address.is_ipv6())) &&
         (!address.is_ipv6() || set_raw_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0) == 0);
}

}  // namespace

UniqueFd open_socket(int family, int type) {
  UniqueFd fd(simulation != nullptr ? simulation->open_socket(family, type)
                                    : ::socket(family, type | kSocketFlags, 0));
  if (!fd || family == AF_UNIX || type != SOCK_STREAM) return fd;
  // Accepted sockets inherit this from their listener.
  return set_raw_option(fd.get(), IPPROTO_TCP, TCP_NODELAY, 1) == 0 ? std::move(fd) : UniqueFd();
}

bool start_listening(int fd) {
  return kernel->listen(fd, std::numeric_limits<int>::max()) ==
         0;  // The kernel clamps the backlog.
}

absl::StatusOr<Descriptor> bind_socket(const Address& address, int type, BindOptions options) {
  UniqueFd fd = open_socket(address.data()->sa_family, type);
  if (fd && prepare_to_bind(fd.get(), address, type, options) &&
      kernel->bind(fd.get(), address.data(), address.size()) == 0 &&
      (type != SOCK_STREAM || start_listening(fd.get()))) {
    return Descriptor(std::move(fd));
  }
  const int error = last_error();
  return errno_status(error,
                      (type == SOCK_STREAM ? "listen on " : "bind to ") + address.to_string());
}

absl::StatusOr<Descriptor> bind_socket(std::string_view host_and_port, int type,
                                       BindOptions options) {
  absl::StatusOr<std::vector<Address>> addresses = resolve(host_and_port);
  if (!addresses.ok()) return addresses.status();
  const auto ipv4 = std::ranges::find(*addresses, false, &Address::is_ipv6);
  std::ranges::rotate(*addresses, ipv4);
  absl::StatusOr<Descriptor> bound;
  for (const Address& address : *addresses) {
    bound = bind_socket(address, type, options);
    // Binding another address after EADDRINUSE would hide that the one which clients use is taken.
    const int error = errno_of(bound.status());
    if (error != EADDRNOTAVAIL && error != EAFNOSUPPORT) break;
  }
  return bound;
}

// This never goes through a ring. An operation there would keep the listener, and so its address,
// for some milliseconds after the process has died, and a server that restarts at once would fail.
IoResult accept_socket(const Descriptor& socket, Address* peer) {
  const FdRef listener = socket.ref();
  const bool blocks =
      socket.is_adopted() && call_on(listener, [&] { return is_blocking(listener.fd); }).value != 0;
  FdOperation readable(Waiter::current(), listener, Direction::read);
  sockaddr_in6 storage = {};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = 0;
  const auto accept = [&](int fd) {
    size = sizeof storage;
    return kernel->accept4(fd, address, &size, kSocketFlags);
  };
  // The kernel makes a socket before it finds the queue empty, so a failing accept costs much more
  // than a poll. After a connection that had to be waited for, the next call therefore polls first.
  bool has_found_none = false;
  const auto accept_now = [&] {
    FdState& state = FdState::of(listener);
    IoResult result = kWouldBlock;
    if (has_found_none || !state.likely_empty ||
        !probe(listener.fd, Direction::read).would_block()) {
      result = IoResult::from_syscall(accept(listener.fd));
    }
    state.likely_empty = std::exchange(has_found_none, result.would_block());
    return result.would_block() && peer == nullptr ? explain_empty_queue(listener.fd) : result;
  };
  for (;;) {
    if (const IoResult started = readable.cancellation_point(); !started.ok()) return started;
    const IoResult result =
        blocks ? accept_from_blocking(readable, accept) : readable.retry(accept_now);
    if (result.ok() && peer != nullptr) *peer = Address(address, size);
    if (!is_dead_connection(result.error) && result.error != EINTR && !result.would_block()) {
      return result;
    }
  }
}

bool ask_for_destinations(int fd, bool is_ipv6) {
  // An IPv6 socket takes IPv4 datagrams too.
  return set_raw_option(fd, IPPROTO_IP, IP_PKTINFO, 1) == 0 &&
         (!is_ipv6 || set_raw_option(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, 1) == 0);
}

bool is_wildcard(const Address& address) {
  const in6_addr host = host_of(address);
  return IN6_IS_ADDR_UNSPECIFIED(&host) ||
         (IN6_IS_ADDR_V4MAPPED(&host) && host.s6_addr32[3] == INADDR_ANY);
}

absl::StatusOr<Descriptor> adopt_socket(int fd, const SocketKind& wanted) {
  refuse_in_simulation("adopting a real socket", fd);
  const std::string what = absl::StrCat("adopt descriptor ", fd);
  const int family = socket_option(fd, SO_DOMAIN);
  if (family == AF_UNSPEC) return errno_status(last_error(), what);
  const int protocol = family == AF_UNIX ? 0 : socket_option(fd, SO_PROTOCOL);
  if ((family == AF_UNIX) != (wanted.protocol == 0) || protocol != wanted.protocol ||
      socket_option(fd, SO_TYPE) != wanted.type ||
      (socket_option(fd, SO_ACCEPTCONN) != 0) != wanted.listens) {
    return absl::InvalidArgumentError(absl::StrCat(what, ": it is not a ", wanted.name));
  }
  const bool needs_peer = protocol == IPPROTO_TCP && !wanted.listens;
  if (needs_peer && !ask_for_address(fd, Side::peer)) return errno_status(last_error(), what);
  absl::StatusOr<Descriptor> descriptor = Descriptor::adopt(fd);
  if (descriptor.ok() && protocol == IPPROTO_TCP) set_raw_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
  return descriptor;
}

std::optional<Address> ask_for_address(int fd, Side side) {
  sockaddr_in6 storage = {};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  const auto query = side == Side::local ? kernel->getsockname : kernel->getpeername;
  if (query(fd, address, &size) != 0) return {};
  return Address(address, size);
}

absl::StatusOr<Address> address_of(FdRef socket, Side side) {
  const FdUse use(socket);
  if (const std::optional address = use ? ask_for_address(socket.fd, side) : std::nullopt)
    return *address;
  const int error = use ? last_error() : EBADF;
  return errno_status(error, absl::StrCat("get an address of descriptor ", socket.fd));
}

absl::Status set_option(FdRef socket, int level, int option, int value, const char* name) {
  const IoResult result =
      call_on(socket, [&] { return set_raw_option(socket.fd, level, option, value); });
  if (result.ok()) return absl::OkStatus();
  return to_status(result, absl::StrCat("set ", name, " to ", value, " on descriptor ", socket.fd));
}

absl::Status set_buffer_sizes(FdRef socket, BufferSizes sizes) {
  if (sizes.send < 0 || sizes.receive < 0) {
    return absl::InvalidArgumentError("set buffer sizes: a size is negative");
  }
  absl::Status status;
  if (sizes.send > 0) status = set_option(socket, SOL_SOCKET, SO_SNDBUF, sizes.send, "SO_SNDBUF");
  if (sizes.receive > 0) {
    status.Update(set_option(socket, SOL_SOCKET, SO_RCVBUF, sizes.receive, "SO_RCVBUF"));
  }
  return status;
}

absl::StatusOr<BufferSizes> buffer_sizes(FdRef socket) {
  BufferSizes sizes;
  const IoResult result = call_on(socket, [&] {
    sizes = {.send = socket_option(socket.fd, SO_SNDBUF),
             .receive = socket_option(socket.fd, SO_RCVBUF)};
    return std::min(sizes.send, sizes.receive);
  });
  if (!result.ok())
    return to_status(result, absl::StrCat("get buffer sizes of descriptor ", socket.fd));
  return sizes;
}

}  // namespace fiberio::detail
