#pragma once

#include <sys/socket.h>
#include <sys/types.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include <fiberio/reactor/detail/io_result.h>
#include <fiberio/reactor/detail/libc.h>

namespace fiberio::detail {

// One syscall as a value. This is the seam between the back ends: epoll attempts it whenever the
// descriptor may be ready, and io_uring submits it. What it points to must outlive it.
struct Request {
  enum class Call : std::uint8_t { recv, send, sendmsg, connect, pread, pwrite, fsync };

  // With `likely_empty`, io_uring waits for the socket to be readable before its first attempt.
  static Request recv(std::span<char> buffer, bool likely_empty = false) {
    return {.call = Call::recv,
            .likely_empty = likely_empty,
            .size = clamp(buffer.size()),
            .data = buffer.data()};
  }
  static Request send(std::string_view bytes) {
    return {
        .call = Call::send, .size = clamp(bytes.size()), .data = const_cast<char*>(bytes.data())};
  }
  static Request sendmsg(msghdr& message) { return {.call = Call::sendmsg, .data = &message}; }
  static Request connect(const sockaddr* peer, socklen_t size) {
    return {.call = Call::connect, .size = size, .data = const_cast<sockaddr*>(peer)};
  }
  static Request pread(std::span<char> buffer, off_t offset) {
    return {
        .call = Call::pread, .size = clamp(buffer.size()), .data = buffer.data(), .offset = offset};
  }
  static Request pwrite(std::string_view bytes, off_t offset) {
    return {.call = Call::pwrite,
            .size = clamp(bytes.size()),
            .data = const_cast<char*>(bytes.data()),
            .offset = offset};
  }
  static Request fsync() { return {.call = Call::fsync}; }

  [[nodiscard]] bool is_for_file() const { return call >= Call::pread; }

  // Makes the syscall. Those for files block; transfers on a socket never do, whatever its
  // O_NONBLOCK says.
  [[nodiscard, gnu::always_inline]] IoResult attempt(int fd) const {
    constexpr int kSendFlags = MSG_DONTWAIT | MSG_NOSIGNAL;
    switch (call) {
      case Call::recv:
        return IoResult::from_syscall(kernel->recv(fd, data, size, MSG_DONTWAIT));
      case Call::send:
        return IoResult::from_syscall(kernel->send(fd, data, size, kSendFlags));
      case Call::sendmsg:
        return IoResult::from_syscall(kernel->sendmsg(fd, static_cast<msghdr*>(data), kSendFlags));
      case Call::connect:
        return attempt_connect(fd);
      case Call::pread:
        return IoResult::from_syscall(kernel->pread(fd, data, size, offset));
      case Call::pwrite:
        return IoResult::from_syscall(kernel->pwrite(fd, data, size, offset));
      case Call::fsync:
        return IoResult::from_syscall(kernel->fsync(fd));
    }
    __builtin_unreachable();
  }

  Call call;
  bool likely_empty = false;
  std::uint32_t size = 0;
  void* data = nullptr;
  off_t offset = 0;

 private:
  // A completion's result is an int, and every transfer may be short anyway.
  static std::uint32_t clamp(std::size_t size) {
    return static_cast<std::uint32_t>(std::min<std::size_t>(size, std::size_t{1} << 30));
  }

  // Starts a connection, or asks how it is doing, which on Linux is done by connecting again. It
  // would block while the connection is under way.
  [[nodiscard]] IoResult attempt_connect(int fd) const {
    const int error =
        kernel->connect(fd, static_cast<sockaddr*>(data), size) == 0 ? 0 : last_error();
    if (error == EINPROGRESS || error == EALREADY || error == EINTR) return kWouldBlock;
    // EAGAIN means that there is no free local port, and no event would follow.
    if (error == EAGAIN) return IoResult::failure(EADDRNOTAVAIL);
    return IoResult::failure(error == EISCONN ? 0 : error);
  }
};

}  // namespace fiberio::detail
