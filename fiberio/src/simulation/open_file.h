#pragma once

#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdint>
#include <span>

#include <fiberio/net/address.h>
#include <fiberio/reactor/detail/fd_context.h>

namespace fiberio::detail {

// What a simulated descriptor refers to. Each call does what its syscall does on a descriptor that
// does not block, and fails as that does on the wrong kind of file. None of them switches fibers,
// and none that would block draws on the seed, so a needless attempt changes no history.
class OpenFile {
 public:
  OpenFile() = default;
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  virtual ~OpenFile() = default;

  virtual IoResult bind(const Address& /*address*/) { return kNotSocket; }
  virtual IoResult listen() { return kNotSocket; }
  virtual IoResult accept(std::shared_ptr<OpenFile>& /*accepted*/) { return kNotSocket; }
  virtual IoResult connect(const Address& /*address*/) { return kNotSocket; }
  // `to` and `from` may be null. A datagram's receive gives its whole size, as with MSG_TRUNC.
  virtual IoResult send(std::span<const iovec> /*pieces*/, const Address* /*to*/) {
    return kNotSocket;
  }
  virtual IoResult receive(std::span<char> /*buffer*/, Address* /*from*/) { return kNotSocket; }
  virtual IoResult shut_down_writing() { return kNotSocket; }
  virtual IoResult get_local_address(Address& /*address*/) const { return kNotSocket; }
  virtual IoResult get_peer_address(Address& /*address*/) const { return kNotSocket; }
  // An option is its first int.
  virtual IoResult get_option(int /*level*/, int /*name*/) { return kNotSocket; }
  virtual IoResult set_option(int /*level*/, int /*name*/, int /*value*/) { return kNotSocket; }
  [[nodiscard]] virtual IoResult unacknowledged() const { return IoResult::failure(ENOTTY); }

  [[nodiscard]] virtual IoResult read_at(std::uint64_t /*offset*/,
                                         std::span<char> /*buffer*/) const {
    return kNotFile;
  }
  virtual IoResult write_at(std::uint64_t /*offset*/, std::string_view /*bytes*/) {
    return kNotFile;
  }
  virtual IoResult sync() { return IoResult::failure(EINVAL); }
  [[nodiscard]] virtual IoResult size() const { return {}; }

  // What poll(2) would report if it were asked about everything.
  [[nodiscard]] virtual short readiness() const { return POLLIN | POLLOUT; }
  virtual void close() {}

  FdContext* context = nullptr;  // Its descriptor's, while it has one.

 protected:
  // Does the reactor's part: tells the descriptor's waiters of an edge. poll and epoll use the same
  // bits. Every edge is told, so it does not matter what has been registered.
  void notify(short events) const {
    if (context != nullptr) context->notify(context->generation(), events);
  }

 private:
  static constexpr IoResult kNotSocket = IoResult::failure(ENOTSOCK);
  static constexpr IoResult kNotFile = IoResult::failure(ESPIPE);
};

}  // namespace fiberio::detail
