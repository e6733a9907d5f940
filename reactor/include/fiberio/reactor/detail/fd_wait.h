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
//
// Taking turns. An event wakes every waiter that only watches, such as a select. But a consumer,
// such as an accept, uses the event up, so to wake a thousand would waste 999 syscalls. Consumers
// therefore form a line. Only its leader is among the context's waiters. The others are among its
// followers, which a close or a cancellation wakes and an event does not.
//
// A leader has two ways to go on. It may wait again, by the steps above: it has then seen that
// there is nothing to consume, and will hear of the next event. Or it may leave, for whatever
// reason, and must then call pass_turn. That wakes the next in line, as the new leader, to look for
// what may remain. So a line always has a leader that is either listed or yet to look, and no event
// is lost on it, whether the registration is edge-triggered or one-shot.
//
// A follower waits for its leader to run, so a fiber joins only a line of those that the scheduler
// treats as it treats that one: on the same worker, and with the same pin, priority and group. An
// event wakes the leader of each line, so none waits for a fiber that is bound to another's worker,
// which may be stuck. A policy that moves a leader would move its followers too, so they go along.
// Deadlines do not part lines, or each would be a line of one. A follower whose deadline passes
// before the turn has reached it makes one last attempt, if there has been an event.
//
// The context's lock guards the lines.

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
    poller = registering != Registering::none ? watcher : nullptr;
    if (poller == nullptr) return kWouldBlock;
    const IoResult watched = ref.context->watch(direction, *poller, registering);
    return watched.ok() ? kWouldBlock : watched;
  }

  [[nodiscard]] WaitList& list() const { return ref.context->waiters(direction); }

  // A consumer must wait through these two, and anything else may. Call join after prepare, and
  // leave once the wait has ended, if must_leave says so.
  void join() ABSL_EXCLUSIVE_LOCKS_REQUIRED(ref.context->lock()) {
    if (is_consumer && !list().empty()) [[unlikely]] {
      return join_line();
    }
    list().push(*this);
  }
  void leave() ABSL_LOCKS_EXCLUDED(ref.context->lock());
  // Others change the role only while the wait is in a list, so one that was chosen can read it.
  [[nodiscard]] bool must_leave() const { return !chosen || role_ == Role::follower; }

  // A consumer must call this before it is destroyed.
  void pass_turn() ABSL_LOCKS_EXCLUDED(ref.context->lock()) {
    if (role_ == Role::leader) [[unlikely]] {
      pass_turn_slow();
    }
  }

  const FdRef ref;
  const Direction direction;
  Registering registering = Registering::one_shot;

 private:
  enum class Role : std::uint8_t { alone, leader, follower };

  // These need the context's lock.
  [[nodiscard]] bool can_share_line_with(const FdWait& other) const;
  [[nodiscard]] FdWait* find_leader() const;
  void join_line();
  void follow(FdWait& leader);
  void step_out_of_line();

  void pass_turn_slow();

  const std::uint32_t cancellations_;
  std::uint32_t edges_ = 0;
  Role role_ = Role::alone;
  // A line is a ring with no head, so it needs no room in the context. These mean nothing while
  // the wait is alone.
  FdWait* next_ = nullptr;
  FdWait* previous_ = nullptr;
};

}  // namespace fiberio::detail
