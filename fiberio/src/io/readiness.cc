#include <absl/strings/str_cat.h>

#include <fiberio/io/readiness.h>

#include "io/fd_operation.h"
#include "io/fd_state.h"

namespace fiberio {
namespace detail {
namespace {

absl::Status wait_until_ready(int fd, Direction direction, const char* operation) {
  refuse_in_simulation(operation);
  // The reference is taken before the cancellation point, which may yield: by then the number could
  // be another file's.
  const IoResult result = watch_until_ready(FdState::borrow(fd), direction);
  return to_status(result, [&] { return absl::StrCat(operation, " on descriptor ", fd); });
}

}  // namespace

FdCase::FdCase(int fd, Direction direction) : wait_(FdState::borrow(fd), direction) {
  refuse_in_simulation("select on a descriptor");
}

SelectCase::Binding FdCase::bind() {
  if (wait_.ref.context == nullptr) return {awaited_by(wait_)};
  return {awaited_by(wait_), &wait_.ref.context->lock(), &wait_.list(), &wait_};
}

// A failure commits the case too. The lock keeps the descriptor open during the probe, and keeps
// its events from being reported.
bool FdCase::try_commit(WakeList& /*chosen*/) {
  if (!result_.would_block()) return true;
  if (is_level_triggered_ && wait_.ref.is_open()) wait_.note_edges();
  result_ = wait_.check();
  if (is_level_triggered_ && result_.would_block()) result_ = probe(wait_.ref.fd, wait_.direction);
  return !result_.would_block();
}

// select holds the lock, which clang cannot see through the virtual call.
bool FdCase::get_ready_to_wait(Waiter& waiter) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  result_ = wait_.prepare(poller_for(waiter, wait_.ref));
  // epoll refuses a file whose readiness never changes, so there is no event to hear of.
  if (result_.error == EPERM) result_ = kWouldBlock;
  return result_.would_block();
}

bool FdCase::to_poll(pollfd& entry) const {
  entry = poll_entry(wait_.ref.fd, wait_.direction);
  return true;
}

absl::Status FdCase::failure() const {
  const auto what = [this] { return absl::StrCat("select on descriptor ", wait_.ref.fd); };
  if (wait_.cancelled || result_.outcome == Outcome::cancelled) {
    return interruption_status(Waiter::current().note_cancellation(), what);
  }
  return result_.would_block() ? absl::OkStatus() : to_status(result_, what);
}

}  // namespace detail

absl::Status wait_readable(int fd) {
  return detail::wait_until_ready(fd, Interest::read, "wait_readable");
}

absl::Status wait_writable(int fd) {
  return detail::wait_until_ready(fd, Interest::write, "wait_writable");
}

}  // namespace fiberio
