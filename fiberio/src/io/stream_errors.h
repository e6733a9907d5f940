#pragma once

// Errors that every kind of stream words alike. `what` names the operation and its target.

#include "base/status.h"

namespace fiberio::detail {

inline absl::Status empty_buffer_error(const What& what) {
  return error_status(absl::StatusCode::kInvalidArgument,
                      [&] { return what.text() + ": the buffer is empty"; });
}

inline absl::Status torn_error(const What& what) {
  return error_status(absl::StatusCode::kFailedPrecondition,
                      [&] { return what.text() + ": an earlier write failed part-way"; });
}

}  // namespace fiberio::detail
