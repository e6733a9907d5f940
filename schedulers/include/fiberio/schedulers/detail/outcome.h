#pragma once

#include <cstdint>

namespace fiberio::detail {

// How a wait ended.
enum class Outcome : std::uint8_t {
  ok,       // Its event came.
  elapsed,  // The time that the wait itself named has come.
  cancelled,
  deadline_exceeded,
};

}  // namespace fiberio::detail
