// UdpSocket's receive and receive_batch.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include <absl/strings/str_cat.h>

#include <fiberio/net/udp_socket.h>

#include "io/fd_operation.h"
#include "io/stream_errors.h"
#include "net/udp_state.h"

namespace fiberio {
namespace {

using detail::FdRef;
using detail::FdState;
using detail::IoResult;
using Slot = UdpSocket::Slot;

// With MSG_TRUNC the kernel gives a datagram's whole size, even if only part of it fits.
constexpr int kReceiveFlags = MSG_DONTWAIT | MSG_TRUNC;

// It has room for what the program may have asked for through fd(), such as timestamps.
struct alignas(cmsghdr) ControlBuffer : std::array<char, 256> {};

// What a received message's header points to, apart from its slot.
struct ReceiveSpace {
  iovec whole;
  ControlBuffer control;
};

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

// Does recvmsg's work for one buffer. recvfrom is faster, and serves if no control data is wanted.
ssize_t receive_message(int fd, msghdr& header) {
  if (header.msg_controllen != 0) return detail::kernel->recvmsg(fd, &header, kReceiveFlags);
  return detail::kernel->recvfrom(fd, header.msg_iov->iov_base, header.msg_iov->iov_len,
                                  kReceiveFlags, static_cast<sockaddr*>(header.msg_name),
                                  &header.msg_namelen);
}

// Returns the first slots, as many as one syscall is to fill. Their buffers are of one size, so
// that a datagram can move up to take the place of one that is dropped, and be cut no differently.
std::span<Slot> next_chunk(std::span<Slot> slots) {
  const std::size_t most = std::min(slots.size(), detail::kDatagramsPerSyscall);
  std::size_t count = 1;
  while (count < most && slots[count].buffer.size() == slots.front().buffer.size()) ++count;
  return slots.first(count);
}

}  // namespace

// One call of receive or receive_batch. It copies what it needs of the socket before it can wait.
class UdpSocket::Receiver {
 public:
  explicit Receiver(const UdpSocket& socket)
      : socket_(socket.socket_.ref()), peer_(socket.peer_), is_wildcard_(socket.is_wildcard_) {}

  absl::StatusOr<std::size_t> receive(std::span<Slot> slots) const {
    const auto what = [&] { return absl::StrCat("receive on descriptor ", socket_.fd); };
    if (slots.empty()) return absl::InvalidArgumentError(what() + ": there are no slots");
    if (std::ranges::any_of(slots, [](const Slot& slot) { return slot.buffer.empty(); })) {
      return detail::empty_buffer_error(what);
    }
    detail::FdOperation operation(detail::Waiter::current(), socket_, Interest::read);
    IoResult result = operation.cancellation_point();
    if (result.ok() && is_drained(operation.wait())) result = operation.park();
    if (result.ok()) {
      result = operation.retry([&] { return fill(slots, operation.wait().noted_edges()); });
    }
    if (!result.ok()) return to_status(result, what);
    return result.value;
  }

 private:
  // Whether there has been no event since a batch emptied the socket, so that an attempt would
  // fail.
  [[nodiscard]] bool is_drained(detail::FdWait& wait) const {
    return socket_.context != nullptr && FdState::of(socket_).is_drained(wait.note_edges()) &&
           !has_deferred_error(socket_);
  }

  // Takes what has arrived, without waiting. It and the functions below run under a use.
  [[nodiscard]] IoResult fill(std::span<Slot> slots, std::uint32_t noted_edges) const {
    if (const int error = take_deferred_error(socket_)) return IoResult::failure(error);
    std::size_t filled = 0;
    while (filled < slots.size()) {
      const std::span<Slot> chunk = next_chunk(slots.subspan(filled));
      const IoResult result = chunk.size() == 1 ? fill_one(chunk.front()) : fill_many(chunk);
      if (!result.ok()) {
        if (filled == 0) return result;
        if (!result.would_block() && result.error != EINTR) defer_error(socket_, result.error);
        break;
      }
      filled += drop_strangers(chunk.first(result.value));
      if (result.value < chunk.size() && filled > 0) {
        // On a connected socket, recvmmsg may instead have stopped at an error from the network.
        if (!peer_->is_connected()) FdState::of(socket_).mark_drained(noted_edges);
        break;
      }
    }
    return {.value = filled};
  }

  // These two make one syscall, and return the count of slots that it has filled.
  IoResult fill_one(Slot& slot) const {
    ReceiveSpace space;  // NOLINT(*-member-init): header_for and the kernel fill it.
    msghdr header = header_for(slot, space);
    const IoResult result = IoResult::from_syscall(receive_message(socket_.fd, header));
    if (!result.ok()) return result;
    describe(slot, result.value, header);
    return {.value = 1};
  }

  // It is never inlined, so that its arrays are on the stack only while it runs. The kernel itself
  // keeps an error that follows the first datagram for the next syscall.
  [[nodiscard, gnu::noinline]] IoResult fill_many(std::span<Slot> slots) const {
    // NOLINTBEGIN(*-member-init): header_for and the kernel fill as much as is used.
    std::array<ReceiveSpace, detail::kDatagramsPerSyscall> spaces;
    std::array<mmsghdr, detail::kDatagramsPerSyscall> headers;
    // NOLINTEND(*-member-init)
    for (std::size_t i = 0; i < slots.size(); ++i) {
      headers[i].msg_hdr = header_for(slots[i], spaces[i]);
    }
    const IoResult result = IoResult::from_syscall(detail::kernel->recvmmsg(
        socket_.fd, headers.data(), unsigned(slots.size()), kReceiveFlags, nullptr));
    for (std::size_t i = 0; i < result.value; ++i) {
      describe(slots[i], headers[i].msg_len, headers[i].msg_hdr);
    }
    return result;
  }

  msghdr header_for(Slot& slot, ReceiveSpace& space) const {
    space.whole = {.iov_base = slot.buffer.data(), .iov_len = slot.buffer.size()};
    msghdr header = {};
    header.msg_name = &slot.datagram.sender.storage_;
    header.msg_namelen = sizeof slot.datagram.sender.storage_;
    header.msg_iov = &space.whole;
    header.msg_iovlen = 1;
    if (is_wildcard_) {
      header.msg_control = space.control.data();
      header.msg_controllen = space.control.size();
    }
    return header;
  }

  // Completes a datagram whose sender the kernel has written.
  static void describe(Slot& slot, std::size_t whole_size, msghdr& header) {
    Datagram& datagram = slot.datagram;
    datagram.size = std::min(whole_size, slot.buffer.size());
    datagram.truncated = whole_size > slot.buffer.size();
    if (datagram.sender.is_ipv6()) datagram.sender = unmapped(datagram.sender);
    datagram.sender.answer_from_ = destination_of(header);
  }

  // Moves the datagrams that the socket may hear to the front, and returns their count.
  [[nodiscard]] std::size_t drop_strangers(std::span<Slot> slots) const {
    std::size_t kept = 0;
    for (const Slot& slot : slots) {
      if (!peer_->accepts(slot.datagram.sender, socket_.fd)) continue;
      if (Slot& place = slots[kept++]; &place != &slot) {
        std::memmove(place.buffer.data(), slot.buffer.data(), slot.datagram.size);
        place.datagram = slot.datagram;
      }
    }
    return kept;
  }

  const FdRef socket_;
  const std::shared_ptr<detail::UdpPeer> peer_;
  const bool is_wildcard_;
};

absl::StatusOr<UdpSocket::Datagram> UdpSocket::receive(std::span<char> buffer) {
  Slot slot = {.buffer = buffer};
  absl::StatusOr<std::size_t> filled = Receiver(*this).receive({&slot, 1});
  if (!filled.ok()) return std::move(filled).status();
  return slot.datagram;
}

absl::StatusOr<std::size_t> UdpSocket::receive_batch(std::span<Slot> slots) {
  return Receiver(*this).receive(slots);
}

}  // namespace fiberio
