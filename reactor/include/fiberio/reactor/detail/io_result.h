#pragma once

#include <sys/types.h>

#include <cerrno>
#include <cstddef>

#include <fiberio/schedulers/detail/outcome.h>

namespace fiberio::detail {

// Use this for errno in any function that may also wait. Compilers keep errno's address across
// calls, and after a wait it may be another thread's.
int last_error();

// The result of a syscall, or of a wait on a descriptor: a value, an errno, or the interruption
// that came first.
struct IoResult {
  static constexpr IoResult failure(int error) { return {.error = error}; }
  static IoResult of(Outcome outcome) { return {.outcome = outcome}; }
  // Converts what libc returns, which is -1 with errno set on failure. The overload lets a template
  // take either a call into libc or one of fiberio's own functions.
  static IoResult from_syscall(ssize_t value) {
    return value < 0 ? failure(last_error()) : IoResult{.value = static_cast<std::size_t>(value)};
  }
  static IoResult from_syscall(IoResult result) { return result; }

  [[nodiscard]] bool ok() const { return error == 0 && outcome == Outcome::ok; }
  [[nodiscard]] bool would_block() const { return error == EAGAIN; }

  std::size_t value = 0;
  int error = 0;
  Outcome outcome = Outcome::ok;
};

inline constexpr IoResult kWouldBlock = IoResult::failure(EAGAIN);
inline constexpr IoResult kNotOpen = IoResult::failure(EBADF);

}  // namespace fiberio::detail
