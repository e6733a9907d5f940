#pragma once

// A program built with TSan may link a fiberio that was built without it. TSan then cannot see the
// library's atomics, so those that order the program's own accesses are reported by hand. Where
// this code is instrumented the reports are left out, and TSan checks the real memory orders.

#if defined(__SANITIZE_THREAD__)
#define FIBERIO_TSAN_INSTRUMENTED
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define FIBERIO_TSAN_INSTRUMENTED
#endif
#endif

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
[[gnu::weak]] void __tsan_acquire(void* address);
[[gnu::weak]] void __tsan_release(void* address);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace fiberio::detail {

// Whether the reports below are needed. A function that has tested this compiles without them.
[[gnu::always_inline]] inline bool reports_to_tsan() {
#ifdef FIBERIO_TSAN_INSTRUMENTED
  return false;
#else
  return __tsan_acquire != nullptr;
#endif
}

// Call after an acquiring operation on `address`.
inline void tsan_acquire(const void* address) {
  if (reports_to_tsan()) [[unlikely]] {
    __tsan_acquire(const_cast<void*>(address));
  }
}

// Call before a releasing operation on `address`.
inline void tsan_release(const void* address) {
  if (reports_to_tsan()) [[unlikely]] {
    __tsan_release(const_cast<void*>(address));
  }
}

}  // namespace fiberio::detail
