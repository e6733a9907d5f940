#pragma once

// What a UdpSocket's calls share. It outlives the socket, which may be gone after a wait.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

#include <fiberio/net/address.h>

#include "io/fd_state.h"
#include "net/socket.h"

namespace fiberio::detail {

// The most datagrams in one syscall. Their headers are on the stack, which may be small, and more
// would save next to nothing.
inline constexpr std::size_t kDatagramsPerSyscall = 16;

// The kernel reports an error such as ECONNREFUSED to only one syscall. A batch that has already
// moved datagrams returns their count, and so leaves the error for the socket's next call. Defer
// and take it under a use. The error carries no other data, so it is relaxed.
inline void defer_error(FdRef socket, int error) {
  FdState::of(socket).owed_error.store(static_cast<std::uint8_t>(error), std::memory_order_relaxed);
}
inline bool has_deferred_error(FdRef socket) {
  return FdState::of(socket).owed_error.load(std::memory_order_relaxed) != 0;
}
inline int take_deferred_error(FdRef socket) {
  if (!has_deferred_error(socket)) return 0;
  return FdState::of(socket).owed_error.exchange(0, std::memory_order_relaxed);
}

// Remembers whom the socket is connected to. The kernel filters only what comes after connect, so
// each sender is checked against this. Call ask_kernel and accepts under a use of the descriptor.
class UdpPeer {
 public:
  void ask_kernel(int fd) {
    const SpinGuard guard(lock_);
    address_ = ask_for_address(fd, Side::peer);
    is_connected_ = address_.has_value();
  }

  [[nodiscard]] bool is_connected() const { return is_connected_; }

  bool accepts(const Address& sender, int fd) {
    if (!is_connected() || matches(sender)) return true;
    ask_kernel(fd);  // The program may have connected it elsewhere, through fd().
    return matches(sender);
  }

 private:
  bool matches(const Address& sender) {
    const SpinGuard guard(lock_);
    return !address_ || *address_ == sender;
  }

  SpinLock lock_;
  std::optional<Address> address_ ABSL_GUARDED_BY(lock_);
  // It spares an unconnected socket the lock. The address is read only under that, so it is
  // relaxed.
  Relaxed<bool> is_connected_;
};

}  // namespace fiberio::detail
