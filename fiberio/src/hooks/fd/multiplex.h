#pragma once

// What poll, select, epoll_wait and their variants share. Each is made of "looks", which are calls
// of the real function with no time to wait, and parks its fiber between them.

#include <poll.h>

#include <climits>
#include <csignal>
#include <span>

#include <absl/functional/function_ref.h>

#include "hooks/call.h"

namespace fiberio::detail::hooks {

inline constexpr timespec kAtOnce = {.tv_sec = 0, .tv_nsec = 0};
inline constexpr int kNeverOpen = INT_MAX;

// These convert a caller's timeout, where null or a negative count means that there is none.
std::chrono::nanoseconds timeout_of(const auto* time) {
  return time != nullptr ? to_duration(*time) : kForever;
}
inline std::chrono::nanoseconds timeout_of(int milliseconds) {
  return milliseconds >= 0 ? std::chrono::milliseconds(milliseconds) : kForever;
}

inline bool is_acceptable(const timespec* timeout) {
  return timeout == nullptr || is_valid(*timeout);
}

// Whether a look ends the call. EINTR does so only if the call has a mask, since only the signals
// that a mask lets in are the call's own to report.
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
