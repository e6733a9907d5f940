#pragma once

// What poll, select, epoll_wait and their variants share. Each is made of "looks", which are calls
// of the real function with no time to wait, and parks its fiber between them. The reactor wakes
// it, except for the files in watchable.h, on which a thread waits in the reactor's place.

#include <poll.h>

#include <climits>
#include <csignal>
#include <span>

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

// What one of those calls asks of the kernel. By default it is what poll asks.
class Query {
 public:
  explicit Query(const sigset_t* mask) : mask_(mask) {}

  // Makes the call, which returns 0 once the timeout is over. The entries are the caller's own
  // copies. One whose descriptor is closed meanwhile is given the number kNeverOpen, so that a look
  // finds it closed whoever has the old number now.
  IoResult run(Call& call, std::span<pollfd> entries, std::chrono::nanoseconds timeout);
  // Whether a look ends the call.
  [[nodiscard]] bool is_answer(IoResult look) const;

  // Makes the real call without waiting, and returns what that does.
  virtual int look(std::span<pollfd> entries);
  // Makes the real call, with no timeout, on a WaitingThread. The entries are duplicates of those
  // that the reactor cannot watch.
  virtual void block(std::span<pollfd> entries);
  // Stands in for a look once that thread has ended, if it returns more than 0. The entries hold
  // what `block` has left in their revents, which a look might not find again.
  virtual int collect(std::span<const pollfd> entries);

 protected:
  ~Query() = default;

  // The signal mask of ppoll and its kin, or null.
  [[nodiscard]] const sigset_t* mask() const { return mask_; }

 private:
  IoResult wait_for_answer(FiberState& fiber, std::span<pollfd> entries, TimePoint end);

  const sigset_t* mask_;
};

class PollQuery final : public Query {
 public:
  using Query::Query;
};

}  // namespace fiberio::detail::hooks
