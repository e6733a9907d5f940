#pragma once

#include <malloc.h>

#include <cstddef>
#include <cstdint>

#include "support/scale.h"

#ifdef FIBERIO_TEST_SANITIZED
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" std::size_t __sanitizer_get_current_allocated_bytes();
#endif

namespace fiberio::test {

inline std::int64_t live_heap_bytes() {
#ifdef FIBERIO_TEST_SANITIZED
  return static_cast<std::int64_t>(__sanitizer_get_current_allocated_bytes());
#else
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
#endif
}

}  // namespace fiberio::test
