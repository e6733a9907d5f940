#pragma once

#include <system_error>

#include <fiberio/reactor/detail/io_result.h>
#include <fiberio/schedulers/detail/fatal.h>

namespace fiberio::detail {

// Returns a syscall's result, or throws std::system_error if it has failed.
int throw_if_failed(auto returned, const char* call) {
  const IoResult result = IoResult::from_syscall(returned);
  if (!result.ok()) throw std::system_error(result.error, std::generic_category(), call);
  return static_cast<int>(result.value);
}

// Stops the process after a call that fails only if the program has closed a reactor's descriptors.
[[noreturn]] inline void fatal_syscall(int error, const char* call) {
  fatal(std::system_error(error, std::generic_category(), call).what());
}

}  // namespace fiberio::detail
