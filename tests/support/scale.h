#pragma once

#include <algorithm>
#include <cstdlib>

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
#define FIBERIO_TEST_SANITIZED
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer) || __has_feature(address_sanitizer)
#define FIBERIO_TEST_SANITIZED
#endif
#endif

namespace fiberio::test {

#ifdef FIBERIO_TEST_SANITIZED
inline constexpr bool kSanitized = true;
#else
inline constexpr bool kSanitized = false;
#endif

// A repetition count, cut to a tenth under ASan and TSan.
constexpr int scaled(int count) { return kSanitized ? std::max(count / 10, 1) : count; }

// As scaled, for the slowest tests. A plain build makes only a third of their rounds, unless
// FIBERIO_TEST_ALL_CONFIGS is set. That is still more than the sanitizers make.
inline int rounds_of(int count) {
  static const bool kWantsAll = std::getenv("FIBERIO_TEST_ALL_CONFIGS") != nullptr;
  return kSanitized || kWantsAll ? scaled(count) : std::max(count / 3, 1);
}

}  // namespace fiberio::test
