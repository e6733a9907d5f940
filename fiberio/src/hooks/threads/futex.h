#pragma once

// The kernel's futex, for threads. Both functions are safe in a signal handler.

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <ctime>

namespace fiberio::detail::hooks {

// Blocks the thread if the word has the given value, and may return early. Returns false only if
// `time`, which may be null, has come.
inline bool futex_wait(const void* word, unsigned value, clockid_t clock = CLOCK_MONOTONIC,
                       const timespec* time = nullptr) {
  const int operation = FUTEX_WAIT_BITSET | (clock == CLOCK_REALTIME ? FUTEX_CLOCK_REALTIME : 0);
  return syscall(SYS_futex, word, operation, value, time, nullptr, FUTEX_BITSET_MATCH_ANY) == 0 ||
         errno != ETIMEDOUT;
}

inline void futex_wake_all(const void* word) { syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX); }

}  // namespace fiberio::detail::hooks
