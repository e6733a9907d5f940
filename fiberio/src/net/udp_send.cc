// UdpSocket's send_to, send and send_batch.

#include <algorithm>
#include <array>
#include <cstring>

#include <absl/strings/str_cat.h>

#include <fiberio/net/udp_socket.h>

#include "io/fd_operation.h"
#include "net/udp_state.h"

namespace fiberio {
namespace {

using detail::FdRef;
using detail::IoResult;

constexpr int kSendFlags = MSG_DONTWAIT | MSG_NOSIGNAL;

// It has room for the control message that names a datagram's source, in either family.
struct alignas(cmsghdr) SourceBuffer : std::array<char, CMSG_SPACE(sizeof(in6_pktinfo))> {};

// What a sent message's header points to, apart from its data and its peer.
struct SendSpace {
  iovec whole;
  SourceBuffer control;
};

void set_source(msghdr& message, SourceBuffer& control, const in6_addr& host) {
  control = {};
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

// Does sendmsg's work for one buffer. sendto is faster, and serves if there is no control data.
ssize_t send_message(int fd, const msghdr& header) {
  if (header.msg_controllen != 0) return detail::kernel->sendmsg(fd, &header, kSendFlags);
  return detail::kernel->sendto(fd, header.msg_iov->iov_base, header.msg_iov->iov_len, kSendFlags,
                                static_cast<const sockaddr*>(header.msg_name), header.msg_namelen);
}

// Whether a send may have failed only because the machine no longer has the source address.
bool may_lack_source(const msghdr& header, IoResult result) {
  return header.msg_controllen != 0 && (result.error == EINVAL || result.error == ENETUNREACH);
}

absl::Status send_status(IoResult result, int fd, const Address* peer) {
  return to_status(result, [&] {
    return peer != nullptr ? "send to " + peer->to_string()
                           : absl::StrCat("send on descriptor ", fd);
  });
}

const Address* peer_of(const UdpSocket::Message& message) {
  return message.peer ? &*message.peer : nullptr;
}

}  // namespace

// One call that sends. It copies what it needs of the socket before it can wait. Wherever it takes
// a peer, null stands for the one that the socket is connected to.
class UdpSocket::Sender {
 public:
  explicit Sender(const UdpSocket& socket)
      : socket_(socket.socket_.ref()), is_wildcard_(socket.is_wildcard_) {}

  absl::Status send(std::string_view data, const Address* peer) const {
    const IoResult result =
        call_when_ready(socket_, Interest::write, [&] { return send_or_report(data, peer); });
    return send_status(result, socket_.fd, peer);
  }

  // `connection` is null only if the socket has been moved from, and then no attempt is made.
  [[nodiscard]] absl::StatusOr<std::size_t> send(std::span<const Message> messages,
                                                 const detail::UdpPeer* connection) const {
    detail::FdOperation operation(detail::Waiter::current(), socket_, Interest::write);
    std::size_t sent = 0;
    while (sent < messages.size()) {
      const std::span<const Message> chunk =
          messages.subspan(sent, std::min(messages.size() - sent, detail::kDatagramsPerSyscall));
      IoResult result = operation.cancellation_point();
      if (result.ok())
        result = operation.retry([&] { return send_some(chunk, *connection, sent); });
      if (!result.ok() && sent > 0) break;
      if (!result.ok()) return send_status(result, socket_.fd, peer_of(chunk.front()));
      sent += result.value;
    }
    return sent;
  }

 private:
  // Sends the first messages without waiting, and returns their count. It and the functions below
  // run under a use. `sent` is the count that the batch has to report already.
  //
  // sendmmsg discards an error that follows its first datagram. Most errors come again when that
  // message is tried again, but the network's verdicts, such as ECONNREFUSED, come only once. Only
  // a connected socket gets those, so it has a syscall for each datagram.
  [[nodiscard]] IoResult send_some(std::span<const Message> messages,
                                   const detail::UdpPeer& connection, std::size_t sent) const {
    const Message& first = messages.front();
    if (first.peer && !connection.is_connected()) return send_many(messages);
    if (sent == 0) return send_or_report(first.data, peer_of(first));
    if (has_deferred_error(socket_)) return IoResult::failure(ECANCELED);  // The batch stops here.
    const IoResult result = send_one(first.data, peer_of(first));
    if (result.ok() || result.would_block() || result.error == EINTR) return result;
    // An errno such as EMSGSIZE may be of either kind, which only another try tells.
    const bool is_verdict = result.error == ECONNREFUSED;
    const IoResult again = is_verdict ? result : send_one(first.data, peer_of(first));
    if (is_verdict || again.error != result.error) defer_error(socket_, result.error);
    return again;
  }

  IoResult send_or_report(std::string_view data, const Address* peer) const {
    const int error = take_deferred_error(socket_);
    return error != 0 ? IoResult::failure(error) : send_one(data, peer);
  }

  IoResult send_one(std::string_view data, const Address* peer) const {
    SendSpace space;  // NOLINT(*-member-init): header_for fills it.
    msghdr header = header_for(data, peer, space);
    IoResult result = IoResult::from_syscall(send_message(socket_.fd, header));
    if (may_lack_source(header, result)) {
      header.msg_controllen = 0;
      result = IoResult::from_syscall(send_message(socket_.fd, header));
    }
    return result.ok() ? IoResult{.value = 1} : result;
  }

  // It is never inlined, so that its arrays are on the stack only while it runs.
  [[nodiscard, gnu::noinline]] IoResult send_many(std::span<const Message> messages) const {
    // NOLINTBEGIN(*-member-init): header_for and the kernel fill as much as is used.
    std::array<SendSpace, detail::kDatagramsPerSyscall> spaces;
    std::array<mmsghdr, detail::kDatagramsPerSyscall> headers;
    // NOLINTEND(*-member-init)
    unsigned count = 0;
    for (; count < messages.size() && messages[count].peer; ++count) {
      const Message& message = messages[count];
      headers[count].msg_hdr = header_for(message.data, peer_of(message), spaces[count]);
    }
    const IoResult result = IoResult::from_syscall(
        detail::kernel->sendmmsg(socket_.fd, headers.data(), count, kSendFlags));
    if (!may_lack_source(headers.front().msg_hdr, result)) return result;
    return send_one(messages.front().data, peer_of(messages.front()));
  }

  msghdr header_for(std::string_view data, const Address* peer, SendSpace& space) const {
    space.whole = {.iov_base = const_cast<char*>(data.data()), .iov_len = data.size()};
    msghdr header = {};
    header.msg_iov = &space.whole;
    header.msg_iovlen = 1;
    if (peer == nullptr) return header;
    header.msg_name = const_cast<sockaddr*>(peer->data());
    header.msg_namelen = peer->size();
    if (is_wildcard_ && !IN6_IS_ADDR_UNSPECIFIED(&peer->answer_from_)) {
      set_source(header, space.control, peer->answer_from_);
    }
    return header;
  }

  const FdRef socket_;
  const bool is_wildcard_;
};

absl::Status UdpSocket::send_to(std::string_view data, const Address& peer) {
  return Sender(*this).send(data, &peer);
}

absl::Status UdpSocket::send(std::string_view data) { return Sender(*this).send(data, nullptr); }

absl::StatusOr<std::size_t> UdpSocket::send_batch(std::span<const Message> messages) {
  const std::shared_ptr connection = peer_;
  return Sender(*this).send(messages, connection.get());
}

}  // namespace fiberio
