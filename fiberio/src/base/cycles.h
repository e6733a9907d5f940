#pragma once

#include <chrono>
#include <cstdint>

namespace fiberio::detail {

// The processor's cycle counter, which is quicker to read than the clock, or the clock itself on
// other processors than x86-64. It counts from one to five for each nanosecond.
inline std::uint64_t read_cycles() {
#ifdef __x86_64__
  return __builtin_ia32_rdtsc();
#else
  return std::chrono::steady_clock::now().time_since_epoch().count();
#endif
}

}  // namespace fiberio::detail
