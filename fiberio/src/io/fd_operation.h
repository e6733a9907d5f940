#pragma once

// Parks a fiber or a thread on a descriptor. FdWait has the protocol.

#include <poll.h>

#include <fiberio/reactor/detail/fd_wait.h>
#include <fiberio/reactor/detail/request.h>

#include "task/fiber_state.h"

namespace fiberio::detail {

inline pollfd poll_entry(int fd, Direction direction) {
  const short events = direction == Direction::read ? POLLIN : POLLOUT;
  return {.fd = fd, .events = events, .revents = 0};
}

inline Awaited awaited_by(const FdWait& wait) {
  return Awaited::descriptor(wait.direction == Direction::read ? "wait to read" : "wait to write",
                             wait.ref.fd);
}

// Calls poll(2) without waiting. It never fails with EINTR.
IoResult poll_now(pollfd& polled);
// Returns ok if the descriptor is ready, and kWouldBlock if it is not.
IoResult probe(int fd, Direction direction);

// Returns the poller that should watch the descriptor for this waiter, or null for a plain thread.
Poller* poller_for(Waiter& waiter, const FdRef& ref)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(ref.context->lock());

// Does step 3 of FdWait's protocol, and parks. Returns ok when it is worth trying again.
IoResult park_on(Waiter& waiter, FdWait& wait, TimePoint until = TimePoint::max());

// One read, write, accept or connect, which may wait many times. Make it before the caller can
// first yield, so that it misses no cancel_event, and pass a cancellation point before using it.
// It waits as a consumer, so others may be waiting for it to be destroyed.
class FdOperation {
 public:
  FdOperation(Waiter& waiter, FdRef ref, Direction direction)
      : waiter_(waiter), wait_(ref, direction) {
    refuse_in_simulation("I/O on a real socket or descriptor", ref.fd);
    wait_.is_consumer = true;
  }
  FdOperation(const FdOperation&) = delete;
  FdOperation& operator=(const FdOperation&) = delete;
  ~FdOperation() { wait_.pass_turn(); }

  IoResult cancellation_point() { return IoResult::of(waiter_.cancellation_point()); }

  // Calls syscall(), which must not wait, until its answer is not that it would block.
  template <class Syscall>
  IoResult retry(Syscall syscall) {
    if (ref().context == nullptr) return kNotOpen;
    for (;;) {
      // This comes before the syscall, since the canceller may have closed a bare descriptor and
      // reused its number.
      if (wait_.was_cancelled()) return IoResult::of(waiter_.note_cancellation());
      wait_.note_edges();
      const IoResult result = call_on(ref(), syscall);
      if (result.error == EINTR) continue;
      if (!result.would_block()) return result;
      if (const IoResult woken = park(); !woken.ok()) return woken;
    }
  }

  // Has the caller's ring perform the request. Returns kWouldBlock if the caller has no ring, or if
  // the kernel declines to wait.
  IoResult submit(const Request& request) {
    Ring* own = ring(request.is_for_file());
    return own != nullptr ? submit_to(*own, request) : kWouldBlock;
  }

  // Performs the request on either back end. syscall() attempts it, for when there is no ring.
  template <class Syscall>
  IoResult perform(const Request& request, Syscall syscall) {
    const IoResult result = submit(request);
    return result.would_block() ? retry(syscall) : result;
  }

  // Waits for an event after those that wait() has noted.
  IoResult park();

  // Returns the ring of the caller's worker, or null if there is none to use for this.
  [[nodiscard]] Ring* ring(bool is_for_file = false) const {
    const FiberState* fiber = FiberState::of(waiter_);
    Ring* own = fiber != nullptr ? fiber->host().reactor().ring() : nullptr;
    if (own == nullptr || is_for_file || !fiber->host().dispatcher().moves_fibers()) return own;
    return should_avoid_ring(*fiber) ? nullptr : own;
  }
  [[nodiscard]] FdRef ref() const { return wait_.ref; }
  [[nodiscard]] FdWait& wait() { return wait_; }

 private:
  [[nodiscard]] bool should_avoid_ring(const FiberState& fiber) const;
  IoResult submit_to(Ring& ring, const Request& request);

  Waiter& waiter_;
  FdWait wait_;
  bool has_parked_ = false;
};

// A whole operation that is one syscall: a cancellation point, and then FdOperation::retry.
template <class Syscall>
IoResult call_when_ready(FdRef ref, Direction direction, Syscall syscall) {
  FdOperation operation(Waiter::current(), ref, direction);
  const IoResult started = operation.cancellation_point();
  return started.ok() ? operation.retry(syscall) : started;
}

// The same, for a caller that only watches the descriptor and consumes nothing.
IoResult watch_until_ready(FdRef ref, Direction direction);

}  // namespace fiberio::detail
