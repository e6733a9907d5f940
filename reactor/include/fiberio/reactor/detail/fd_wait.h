#pragma once

// The one way to wait on a descriptor. Streams, bare descriptors, select, callbacks and the hooks
// all go through these steps:
//
//   1. note_edges reads the count of the events that pollers have reported.
//   2. The caller tries its syscall, and is done unless that would block.
//   3. Under the context's lock, prepare checks that nothing has happened since, and registers. If
//      it too says that the caller would block, the caller joins list() before it unlocks.
//
// Events, closes and cancellations are all recorded, and their waiters chosen, under that lock. So
// one that comes after the syscall is either seen in step 3 or finds the waiter in the list. A
// wakeup is only a hint to start again.

#include <cstdint>

#include <fiberio/reactor/detail/fd_context.h>

namespace fiberio::detail {

// One caller's interest in one direction of a descriptor. It serves for any number of waits, and
// sees every cancellation since it was made, even one that came between two of them.
class FdWait : public FdWaitNode {
 public:
  FdWait(FdRef descriptor, Direction side)
      : ref(descriptor),
        direction(side),
        cancellations_(ref.context != nullptr ? ref.context->cancellations(direction) : 0) {}

  // The descriptor must have a context.
  std::uint32_t note_edges() { return edges_ = ref.context->edges(direction); }
  [[nodiscard]] std::uint32_t noted_edges() const { return edges_; }

  // Once the descriptor is closed, the context's count may be about a later one.
  [[nodiscard]] bool was_cancelled() const {
    return cancelled || (ref.context->cancellations(direction) != cancellations_ && ref.is_open());
  }

  // Returns ok if there has been an event since note_edges, and kWouldBlock if there has not. Fails
  // if the descriptor is closed or the wait cancelled.
  [[nodiscard]] IoResult check() const {
    if (!ref.is_open()) return kNotOpen;
    if (was_cancelled()) return IoResult::of(Outcome::cancelled);
    return ref.context->edges(direction) != edges_ ? IoResult() : kWouldBlock;
  }

  // Returns what check does. If that is kWouldBlock, it first has the poller, if there is one,
  // report the next event, and fails if the poller cannot.
  IoResult prepare(Poller* watcher) ABSL_EXCLUSIVE_LOCKS_REQUIRED(ref.context->lock()) {
    if (const IoResult checked = check(); !checked.would_block()) return checked;
    poller = watcher;
    if (watcher == nullptr) return kWouldBlock;
    const IoResult watched = ref.context->watch(direction, *watcher);
    return watched.ok() ? kWouldBlock : watched;
  }

  [[nodiscard]] WaitList& list() const { return ref.context->waiters(direction); }

  const FdRef ref;
  const Direction direction;

 private:
  const std::uint32_t cancellations_;
  std::uint32_t edges_ = 0;
};

}  // namespace fiberio::detail
