#pragma once

#include <utility>

#include <absl/status/statusor.h>

#include <fiberio/reactor/detail/fd_context.h>

namespace fiberio::detail {

class UniqueFd;

// Owns a descriptor. An operation copies the reference and never comes back to this
// object, which may therefore be closed, moved or destroyed while the operation waits.
class Descriptor {
 public:
  explicit Descriptor(UniqueFd fd);
  // Takes over a descriptor that the program made. Its O_NONBLOCK stays as it is, since that
  // belongs to every duplicate too. On failure it is untouched.
  static absl::StatusOr<Descriptor> adopt(int fd);

  Descriptor(Descriptor&& other) noexcept
      : ref_(std::exchange(other.ref_, {})), is_adopted_(other.is_adopted_) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    Descriptor former(std::move(other));
    std::swap(ref_, former.ref_);
    is_adopted_ = former.is_adopted_;
    return *this;
  }
  ~Descriptor() { close(); }

  [[nodiscard]] FdRef ref() const { return ref_; }
  [[nodiscard]] int fd() const { return ref_.is_open() ? ref_.fd : -1; }
  [[nodiscard]] bool is_adopted() const { return is_adopted_; }
  // Never waits, so a syscall on another thread may keep the number open for a moment longer.
  void close() const { ref_.close(); }
  // Closes it, and waits until the number is free. Returns false if another call has closed the
  // descriptor, or is doing so.
  bool close_and_wait() const;
  absl::StatusOr<int> release() const;

 private:
  FdRef ref_;
  bool is_adopted_ = false;
};

// After FdRef::release, waits for the syscalls on other threads and the operations in rings that
// are still using the number. It ignores interruption.
void wait_until_released(FdRef ref);

// Calls FdRef::release and wait_until_released, and returns the descriptor. The result is empty if
// another call has closed or released it.
UniqueFd release_and_wait(FdRef ref);

}  // namespace fiberio::detail
