#include <poll.h>

#include <absl/strings/str_cat.h>

#include <fiberio/io/detail/fd_case.h>
#include <fiberio/reactor/detail/fd_arena.h>

#include "io/edge_wait.h"
#include "task/fiber_state.h"

namespace fiberio::detail {

FdCase::FdCase(int fd, Direction direction)
    : ref_(FdArena::instance().borrow(fd)),
      direction_(direction),
      cancellations_(ref_.context != nullptr ? ref_.context->cancellations(direction) : 0) {
  refuse_in_simulation("select on a descriptor");
}

SpinLock* FdCase::lock() { return ref_.context != nullptr ? &ref_.context->lock() : nullptr; }

// A failure commits too.
bool FdCase::try_commit(WakeList& /*chosen*/) {
  if (ref_.context != nullptr &&
      ref_.context->was_cancelled(ref_.generation, direction_, cancellations_)) {
    error_ = ECANCELED;
  }
  if (error_ == EAGAIN) error_ = probe_locked(ref_, direction_);
  return error_ != EAGAIN;
}

bool FdCase::get_ready_to_wait(Waiter& waiter) {
  FiberState* fiber = FiberState::of(waiter);
  const int error = fiber != nullptr ? watch(*fiber, ref_, direction_, wait_node_) : 0;
  if (error != 0) error_ = error;
  return error == 0;
}

WaitList* FdCase::list() { return &ref_.context->waiters(direction_); }

Awaited FdCase::awaited() const { return awaited_on(ref_, direction_); }

bool FdCase::to_poll(pollfd& entry) const {
  entry = poll_entry(ref_.fd, direction_);
  return true;
}

absl::Status FdCase::failure() const {
  if (error_ == 0) return absl::OkStatus();
  const auto what = [this] { return absl::StrCat("select on descriptor ", ref_.fd); };
  return wait_node_.cancelled || error_ == ECANCELED
             ? interruption_status(Waiter::current().note_cancellation(), what)
             : errno_status(error_, what);
}

}  // namespace fiberio::detail
