#pragma once

#include <cerrno>
#include <system_error>

#include <fiberio/schedulers/detail/fatal.h>

namespace fiberio::detail {

// Returns a syscall's result, or throws std::system_error if it has failed.
inline int throw_if_failed(int result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

// Stops the process after a call that fails only if the program has closed a reactor's descriptors.
[[noreturn]] inline void fatal_syscall(const char* call) {
  fatal(std::system_error(errno, std::generic_category(), call).what());
}

}  // namespace fiberio::detail
