#include <array>
#include <cstring>
#include <optional>

#include <absl/strings/str_cat.h>

#include <fiberio/net/udp_socket.h>

#include "io/fd_operation.h"
#include "io/stream_errors.h"
#include "net/socket.h"

namespace fiberio {
namespace {

using detail::Direction;
using detail::FdRef;
using detail::IoResult;

// It has room for what the program may have asked for through fd(), such as timestamps.
struct alignas(cmsghdr) ControlBuffer : std::array<char, 256> {};

template <class Info>
Info info_in(const cmsghdr& header) {
  Info info = {};
  std::memcpy(&info, CMSG_DATA(&header), sizeof info);
  return info;
}

// Returns the host that a received datagram was sent to, or zeros. For an IPv4 broadcast or
// multicast it is the interface's own.
in6_addr destination_of(msghdr& message) {
  in6_addr host = {};
  for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr;
       header = CMSG_NXTHDR(&message, header)) {
    if (header->cmsg_level == IPPROTO_IP && header->cmsg_type == IP_PKTINFO &&
        header->cmsg_len >= CMSG_LEN(sizeof(in_pktinfo))) {
      return detail::mapped(info_in<in_pktinfo>(*header).ipi_spec_dst);
    }
    if (header->cmsg_level == IPPROTO_IPV6 && header->cmsg_type == IPV6_PKTINFO &&
        header->cmsg_len >= CMSG_LEN(sizeof(in6_pktinfo))) {
      host = info_in<in6_pktinfo>(*header).ipi6_addr;
    }
  }
  return IN6_IS_ADDR_MULTICAST(&host) ? in6_addr() : host;
}

// A socket on "[::]" hears of IPv4 senders in IPv6's form, which an IPv4 socket could not send to.
Address unmapped(const Address& address) {
  const in6_addr host = detail::host_of(address);
  if (!IN6_IS_ADDR_V4MAPPED(&host)) return address;
  const sockaddr_in v4 = {.sin_family = AF_INET,
                          .sin_port = htons(address.port()),
                          .sin_addr = {host.s6_addr32[3]},
                          .sin_zero = {}};
  return {reinterpret_cast<const sockaddr*>(&v4), sizeof v4};
}

void set_source(msghdr& message, ControlBuffer& control, const in6_addr& host) {
  const auto add = [&](int level, int type, const auto& info) {
    message.msg_control = control.data();
    message.msg_controllen = CMSG_SPACE(sizeof info);
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(sizeof info);
    header->cmsg_level = level;
    header->cmsg_type = type;
    std::memcpy(CMSG_DATA(header), &info, sizeof info);
  };
  if (IN6_IS_ADDR_V4MAPPED(&host)) {
    add(IPPROTO_IP, IP_PKTINFO,
        in_pktinfo{.ipi_ifindex = 0, .ipi_spec_dst = {host.s6_addr32[3]}, .ipi_addr = {}});
  } else {
    add(IPPROTO_IPV6, IPV6_PKTINFO, in6_pktinfo{.ipi6_addr = host, .ipi6_ifindex = 0});
  }
}

// `peer` may be null. A `source` of zeros leaves the choice to the kernel.
absl::Status send_datagram(FdRef socket, std::string_view data, const Address* peer,
                           const in6_addr& source) {
  iovec whole = {.iov_base = const_cast<char*>(data.data()), .iov_len = data.size()};
  msghdr message = {};
  message.msg_iov = &whole;
  message.msg_iovlen = 1;
  if (peer != nullptr) {
    message.msg_name = const_cast<sockaddr*>(peer->data());
    message.msg_namelen = peer->size();
  }
  ControlBuffer control = {};
  if (!IN6_IS_ADDR_UNSPECIFIED(&source)) set_source(message, control, source);
  const auto send = [&] {
    return call_when_ready(socket, Direction::write,
                           [&] { return detail::Request::sendmsg(message).attempt(socket.fd); });
  };
  IoResult result = send();
  // The machine may no longer have that address.
  if (message.msg_controllen != 0 && (result.error == EINVAL || result.error == ENETUNREACH)) {
    message.msg_controllen = 0;
    result = send();
  }
  return to_status(result, [&] {
    return peer != nullptr ? "send to " + peer->to_string()
                           : absl::StrCat("send on descriptor ", socket.fd);
  });
}

}  // namespace

// Remembers whom the socket is connected to. The kernel filters only what comes after connect, so
// receive checks each sender against this. It is shared, since the socket may be gone after a wait.
class UdpSocket::Peer {
 public:
  // The caller holds a use of the descriptor.
  void ask_kernel(int fd) {
    const detail::SpinGuard guard(lock_);
    address_ = ask_for_address(fd, detail::Side::peer);
  }

  bool accepts(const Address& sender, FdRef socket) {
    if (matches(sender)) return true;
    // The program may have connected it elsewhere, through fd().
    if (const detail::FdUse use(socket); use) ask_kernel(socket.fd);
    return matches(sender);
  }

 private:
  bool matches(const Address& sender) {
    const detail::SpinGuard guard(lock_);
    return !address_ || *address_ == sender;
  }

  detail::SpinLock lock_;
  std::optional<Address> address_ ABSL_GUARDED_BY(lock_);
};

UdpSocket::UdpSocket(detail::Descriptor socket, bool is_wildcard)
    : socket_(std::move(socket)), peer_(std::make_shared<Peer>()), is_wildcard_(is_wildcard) {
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
    if (detail::libc.connect(socket.fd, peer.data(), peer.size()) != 0) return -1;
    peer_->ask_kernel(socket.fd);
    return 0;
  });
  return to_status(result, [&] { return "connect to " + peer.to_string(); });
}

absl::Status UdpSocket::send_to(std::string_view data, const Address& peer) {
  return send_datagram(socket_.ref(), data, &peer, is_wildcard_ ? peer.answer_from_ : in6_addr());
}

absl::Status UdpSocket::send(std::string_view data) {
  return send_datagram(socket_.ref(), data, nullptr, {});
}

absl::StatusOr<UdpSocket::Datagram> UdpSocket::receive(std::span<char> buffer) {
  const FdRef socket = socket_.ref();
  const std::shared_ptr peer = peer_;
  const auto what = [&] { return absl::StrCat("receive on descriptor ", socket.fd); };
  if (buffer.empty()) return detail::empty_buffer_error(what);
  iovec whole = {.iov_base = buffer.data(), .iov_len = buffer.size()};
  for (ControlBuffer control;;) {  // NOLINT(*-member-init): the kernel fills it.
    Address sender;
    msghdr message = {};
    message.msg_name = &sender.storage_;
    message.msg_namelen = sizeof sender.storage_;
    message.msg_iov = &whole;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = control.size();
    const IoResult result = call_when_ready(socket, Direction::read, [&] {
      return detail::libc.recvmsg(socket.fd, &message, MSG_DONTWAIT);
    });
    if (!result.ok()) return to_status(result, what);
    if (!peer->accepts(sender, socket)) continue;
    sender = unmapped(sender);
    sender.answer_from_ = destination_of(message);
    return Datagram{
        .size = result.value, .sender = sender, .truncated = (message.msg_flags & MSG_TRUNC) != 0};
  }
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
