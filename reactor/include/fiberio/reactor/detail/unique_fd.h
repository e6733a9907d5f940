#pragma once

#include <utility>

#include <fiberio/reactor/detail/libc.h>

namespace fiberio::detail {

class UniqueFd {
 public:
  UniqueFd() = default;
  explicit UniqueFd(int fd) : fd_(fd) {}
  UniqueFd(UniqueFd&& other) noexcept : fd_(other.release()) {}
  UniqueFd& operator=(UniqueFd&& other) noexcept {
    UniqueFd former(std::move(other));
    std::swap(fd_, former.fd_);
    return *this;
  }
  ~UniqueFd() {
    if (fd_ >= 0) kernel->close(fd_);
  }

  explicit operator bool() const { return fd_ >= 0; }
  [[nodiscard]] int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }

 private:
  int fd_ = -1;
};

}  // namespace fiberio::detail
