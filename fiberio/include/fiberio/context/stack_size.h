#pragma once

#include <cstddef>

namespace fiberio {

// A stack takes memory only for the pages that it touches, so a large one costs little.
inline constexpr std::size_t kDefaultStackSize = std::size_t{1024} * 1024;
inline constexpr std::size_t kMinStackSize = std::size_t{16} * 1024;
inline constexpr std::size_t kMaxStackSize = std::size_t{1024} * 1024 * 1024;

}  // namespace fiberio
