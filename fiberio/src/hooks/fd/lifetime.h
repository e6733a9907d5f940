#pragma once

#include <cstdio>

namespace fiberio::detail::hooks {

// Wakes those who wait on the stream's descriptor, which the caller is about to have libc close.
void announce_close(FILE* stream);

// A descriptor that a hook has opened in order to wait on it. It may be -1.
class TemporaryFd {
 public:
  explicit TemporaryFd(int fd) : fd_(fd) {}
  TemporaryFd(const TemporaryFd&) = delete;
  TemporaryFd& operator=(const TemporaryFd&) = delete;
  ~TemporaryFd();

  [[nodiscard]] int get() const { return fd_; }

 private:
  const int fd_;
};

}  // namespace fiberio::detail::hooks
