#pragma once

#include <chrono>
#include <ctime>

namespace fiberio::detail {

// The time must not be negative.
constexpr timespec to_timespec(std::chrono::nanoseconds time) {
  return {.tv_sec = time.count() / std::nano::den, .tv_nsec = time.count() % std::nano::den};
}

}  // namespace fiberio::detail
