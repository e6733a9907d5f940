#pragma once

#include <poll.h>

#include <climits>
#include <csignal>
#include <span>

#include <absl/functional/function_ref.h>

#include "hooks/call.h"

namespace fiberio::detail::hooks {

inline constexpr timespec kAtOnce = {.tv_sec = 0, .tv_nsec = 0};
inline constexpr int kNeverOpen = INT_MAX;

inline bool is_zero(const timespec* timeout) {
  return timeout != nullptr && timeout->tv_sec == 0 && timeout->tv_nsec == 0;
}

inline bool is_acceptable(const timespec* timeout) {
  return timeout == nullptr || is_valid(*timeout);
}

// Only the signals that a mask lets in are the call's own to report.
inline bool has_answer(IoResult look, const sigset_t* mask) {
  return look.ok() ? look.value != 0 : look.error != EINTR || mask != nullptr;
}

// The waiting part of poll and its kin, for when a first look has found nothing. Calls look(),
// which does not wait, until that finds something, and returns 0 at `end`.
//
// An entry whose descriptor has been closed meanwhile is first given the number kNeverOpen,
// so that the look finds it closed whoever has the old number now.
IoResult wait_for_any(FiberState& fiber, std::span<pollfd> entries, TimePoint end,
                      const sigset_t* mask, absl::FunctionRef<int()> look);

}  // namespace fiberio::detail::hooks
