#pragma once

#include <array>
#include <chrono>
#include <cstdint>

namespace fiberio {

// How long fibers have waited between becoming ready and running. On a busy worker only some
// wakeups are timed, and each of those counts for the ones that were skipped before it.
struct DelayHistogram {
  static constexpr auto kBounds = [] {
    using Micros = std::chrono::microseconds;
    return std::array{Micros(1),        Micros(3),      Micros(10),      Micros(30),
                      Micros(100),      Micros(300),    Micros(1'000),   Micros(3'000),
                      Micros(10'000),   Micros(30'000), Micros(100'000), Micros(300'000),
                      Micros(1'000'000)};
  }();

  // counts[i] is for delays over kBounds[i - 1] and up to kBounds[i]. The last has no upper bound.
  std::array<std::uint64_t, kBounds.size() + 1> counts = {};
  std::chrono::duration<double> sum{};
};

}  // namespace fiberio
