#pragma once

namespace fiberio::detail::hooks {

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
