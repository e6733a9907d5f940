#pragma once

#include <string_view>

#include <fiberio/io/stream.h>

namespace fiberio::detail {

// Hears of the size of each write.
using Progress = absl::FunctionRef<void(std::size_t)>;

// Writes all of `rest`, and takes each piece off it as that is written. Unlike write_all, a failure
// leaves the stream usable, and says how far it got.
inline absl::Status write_piecewise(Stream& to, std::string_view& rest, Progress on_progress) {
  while (!rest.empty()) {
    const absl::StatusOr<std::size_t> written = to.write(rest);
    if (!written.ok()) return written.status();
    rest.remove_prefix(*written);
    on_progress(*written);
  }
  return absl::OkStatus();
}

}  // namespace fiberio::detail
