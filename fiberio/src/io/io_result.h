#pragma once

#include <sys/types.h>

#include <cstddef>

#include "base/status.h"

namespace fiberio::detail {

// A syscall's result, its errno, or the interruption that came first.
struct IoResult {
  static IoResult failure(int error) { return {.error = error}; }
  static IoResult from_syscall(ssize_t value) {
    return value < 0 ? failure(last_error()) : IoResult{.value = static_cast<std::size_t>(value)};
  }
  static IoResult of(Outcome outcome) { return {.outcome = outcome}; }

  [[nodiscard]] bool ok() const { return error == 0 && outcome == Outcome::ok; }

  [[nodiscard]] absl::Status status(const What& what) const {
    if (ok()) return absl::OkStatus();
    return error != 0 ? errno_status(error, what) : interruption_status(outcome, what);
  }

  std::size_t value = 0;
  int error = 0;
  Outcome outcome = Outcome::ok;
};

}  // namespace fiberio::detail
