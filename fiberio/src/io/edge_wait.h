#pragma once

#include <poll.h>
#include <sys/types.h>

#include <cerrno>
#include <cstdint>
#include <mutex>

#include <fiberio/reactor/detail/fd_context.h>

#include "io/io_result.h"
#include "task/fiber_state.h"

namespace fiberio::detail {

inline pollfd poll_entry(int fd, Direction direction) {
  const short events = direction == Direction::read ? POLLIN : POLLOUT;
  return {.fd = fd, .events = events, .revents = 0};
}

inline Awaited awaited_on(FdRef ref, Direction direction) {
  return Awaited::descriptor(direction == Direction::read ? "wait to read" : "wait to write",
                             ref.fd);
}

// poll(2) without waiting. Returns the errno, which is never EINTR, or 0.
int poll_now(pollfd& polled);
// The same, shaped like any other syscall that can fail with EAGAIN.
int probe(int fd, Direction direction);
// probe under the context's lock, which keeps the descriptor open and its edges from being
// reported. Returns the errno or 0. The context may be null.
int probe_locked(FdRef ref, Direction direction);

// Chooses the fiber's reactor and has it report the direction's next edge. Needs the context's
// lock, and returns the errno or 0.
int watch(FiberState& fiber, FdRef ref, Direction direction, FdWaitNode& wait_node);

// Makes one syscall that does not wait. syscall() returns its result, or -1 with errno set.
template <class Syscall>
IoResult call_on(FdRef ref, Syscall syscall) {
  const FdUse use(ref);
  if (!use) return IoResult::failure(EBADF);
  return IoResult::from_syscall(syscall());
}

// The waits of one operation. Make it before the operation can first yield, so that no cancel_event
// is missed, and cancellation_point the caller before using it.
class EdgeWait {
 public:
  EdgeWait(Waiter& waiter, FdRef ref, Direction direction)
      : waiter_(waiter),
        ref_(ref),
        direction_(direction),
        cancellations_(ref.context != nullptr ? ref.context->cancellations(direction) : 0) {
    refuse_in_simulation("I/O on a real socket or descriptor");
  }

  // Waits until the edge count may have moved on from `edges`, or the descriptor closes.
  IoResult wait(std::uint32_t edges);

  // Turns a non-blocking syscall into a waiting one; FdContext explains why no edge is missed.
  // syscall(edges) returns its result, or -1 with errno set.
  template <class Syscall>
  IoResult retry(Syscall syscall) {
    if (ref_.context == nullptr) return IoResult::failure(EBADF);
    for (;;) {
      // Even if it is ready: the canceller may have closed a bare descriptor, and reused its
      // number.
      if (was_cancelled()) return IoResult::of(waiter_.note_cancellation());
      const std::uint32_t edges = ref_.context->edges(direction_);
      const IoResult result = call_on(ref_, [&] { return syscall(edges); });
      if (result.error == EINTR) continue;
      if (result.error != EAGAIN) return result;
      if (const IoResult waited = wait(edges); !waited.ok()) return waited;
    }
  }

  // The whole request, by whichever back end the caller has. attempt() makes its syscall, for when
  // there is no ring.
  template <class Attempt>
  IoResult perform(const Request& request, Attempt attempt) {
    if (const IoResult result = submit(request); result.error != EAGAIN) return result;
    return retry([&](auto) { return attempt(); });
  }

  // The request through the caller's ring. Fails with EAGAIN if it has none, or if the kernel
  // declines to wait.
  IoResult submit(const Request& request) {
    return has_ring() ? submit_to_ring(request) : IoResult::failure(EAGAIN);
  }
  [[nodiscard]] bool has_ring() const {
    const FiberState* fiber = FiberState::of(waiter_);
    return fiber != nullptr && fiber->host().reactor().ring() != nullptr;
  }

  [[nodiscard]] FdRef ref() const { return ref_; }

 private:
  [[nodiscard]] bool was_cancelled() const {
    return ref_.context->was_cancelled(ref_.generation, direction_, cancellations_);
  }
  IoResult submit_to_ring(const Request& request);
  IoResult wait_on_thread();
  IoResult wait_in_list(FdWaitNode& wait_node, SpinGuard& guard, std::span<pollfd> polled);

  Waiter& waiter_;
  const FdRef ref_;
  const Direction direction_;
  bool has_waited_ = false;
  const std::uint32_t cancellations_;
};

// A whole operation that is one syscall.
template <class Syscall>
IoResult admit_and_retry(FdRef ref, Direction direction, Syscall syscall) {
  Waiter& waiter = Waiter::current();
  EdgeWait wait(waiter, ref, direction);
  const Outcome outcome = waiter.cancellation_point();
  return outcome == Outcome::ok ? wait.retry(syscall) : IoResult::of(outcome);
}

}  // namespace fiberio::detail
