#pragma once

// The part of a worker that runs on fibers' stacks: the path from one fiber to the next.
//
// Fibers switch straight to one another. The worker's loop, on the thread's own stack, gets control
// only when no fiber is ready, a poll is due, or the thread is wanted back. So polling and sleeping
// never happen on a fiber's stack.
//
// A fiber can be queued, by its waker or by its own yield, while it is still running here. Another
// worker may then dequeue it, and finds its continuation null until the side that it switches to
// has stored it. That worker waits in its loop, never on a fiber: two workers that each held the
// other's next fiber would wait for ever.
//
// A dump reads the stacks of suspended fibers, and must hold each still without slowing ordinary
// switches. It sets every worker's `inspected` flag, has all threads fence (membarrier), and then
// reads a fiber's continuation under the fiber's lock. A worker clears the continuation and only
// then looks at its flags. So either the dump finds null, or the worker sees that it is inspected
// and passes through that lock before it goes on.

#include <array>
#include <atomic>
#include <utility>

#include <fiberio/schedulers/detail/wait_list.h>

#include "context/switch.h"
#include "context/thread_state.h"
#include "worker/context.h"
#include "worker/pacing.h"

namespace fiberio::detail {

// Holds the continuation of a flow that is no fiber.
struct Placeholder final : Context {
  Placeholder() : Context(nullptr) {}
};

class Switcher : public WorkerSlot {
 public:
  // For the running fiber. Each is the first half of a switch, as jump.h describes, and arrive is
  // the second. The fiber may be on another worker by then.
  Departure yield() {
    if (is_plain_switch()) [[likely]] {
      if (Runnable* successor = rotate(*running_)) [[likely]] {
        return switch_to(admit(successor));
      }
    }
    return yield_slow();
  }
  // The fiber stays suspended until something schedules it.
  [[gnu::always_inline]] Departure suspend() {
    status().count(WorkerStatus::waiting, 1, true);
    Runnable* successor = is_plain_switch() ? next() : next_unless_loop_is_due();
    running_->suspended_at = pacer_.last_reading();
    return switch_to(successor);
  }
  // A joiner lends its turn to a fiber that has not started, and gets it back at the end, which
  // keeps fork-join trees depth-first and so small. If borrow succeeds, it has taken the fiber from
  // the policy, and the joiner must either lend to it or put it back.
  bool borrow(Context& joined) { return !is_recalled() && withdraw(joined); }
  Departure lend_to(Context& borrowed) {
    status().count(WorkerStatus::waiting, 1, true);
    if (!is_plain_switch()) [[unlikely]] {
      return lend_slow(borrowed);
    }
    running_->suspended_at = pacer_.last_reading();
    return switch_to_new(borrowed);
  }
  void put_back(Context& borrowed) { dispatch(borrowed, {.reason = Wakeup::Reason::yield}); }

  static void arrive(Arrival arrival) {
    if (arrival.from == nullptr) return;
    auto& host = *static_cast<Switcher*>(arrival.data);
    delay_point();
    std::exchange(host.leaving_, &host.nobody_)->suspend_at(arrival.from);
  }
  // The same, for a switch that a sanitizer may have seen.
  static void announced_arrival(Arrival arrival) {
    tsan_release(static_cast<Switcher*>(arrival.data)->leaving_);
    arrive(arrival);
  }

  // Has the next switch look at the clock, after a turn that may have been long. Any thread.
  void hurry() { pacer_.hurry(); }
  // For a simulation's policy: when the turn that is ending took place.
  void date_turn(TimePoint time) { pacer_.set_reading(time); }
  // Whether the running fiber should yield, so that the worker can poll.
  bool is_turn_over() { return pacer_.is_due_now(); }

  // For the function at the bottom of every fiber's stack, in this order.
  void reset_float_mode() const { float_mode_.apply(); }
  void disown_running() { running_ = nullptr; }  // Before its record can be freed.
  // The fiber to follow a finished one, or null for the loop. `lender` is the joiner, if any, that
  // is to get its turn back, and has been claimed and delivered to.
  Context* find_successor(Context* lender);
  // A new fiber takes over a finished one's stack, and needs no switch. False if it cannot.
  bool start_in_place(Context& fiber, const StackClass& stack_class, const Stack& stack);
  // Gives the stack back. If its leftover is a Placeholder, the caller is suspended in that, and is
  // resumed to run the stack's next fiber, which is cheaper than making a new context.
  Departure leave_finished(Context* successor, const StackClass& stack_class, const Stack& stack);

  // Null in the loop, and once a fiber has nothing of the user's left to run. Other threads may
  // only compare it.
  [[nodiscard]] Context* running() const { return running_; }
  // For a signal handler. The thread is on the stack of one of these, if any is a fiber.
  [[nodiscard]] std::array<const Context*, 2> occupants() const { return {running_, leaving_}; }
  [[nodiscard]] std::uint64_t switches() const { return pacer_.switches(); }  // Any thread.

  // Whether a fiber has started or finished here since the last call.
  bool take_stack_activity() { return std::exchange(has_stack_activity_, false); }

 protected:
  Switcher(Dispatcher& dispatcher, bool has_peers, bool borrowed, bool is_monitored,
           EntryPoint entry);
  ~Switcher() = default;

  // For the loop. bind_to_thread comes each time that a thread begins to drive the worker.
  void bind_to_thread();
  void resume(Runnable& next);

  PollPacer pacer_;
  Runnable* held_ = nullptr;  // Dequeued, for the loop to run next.
  // It has yielded with a poll due. The loop queues it behind whatever the poll wakes.
  Context* yielder_ = nullptr;

 private:
  // Each switch calls this once. If it is false, loop_is_due has to be asked.
  bool is_plain_switch() { return pacer_.tick() && slow_path() == 0; }
  bool loop_is_due() { return pacer_.is_due_after_tick() || is_recalled(); }
  Runnable* next_unless_loop_is_due();
  // A run of lent turns goes on through polls, until the pacer ends it.
  bool may_lend_turn() { return !is_recalled() && pacer_.may_prolong_turn(); }

  // The flags, read after a seize for the sake of dumps.
  [[nodiscard]] std::uint8_t slow_path_after_seize() const {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    return slow_path();
  }

  // Leaves the running fiber for `successor`, or for the loop if that is null.
  [[gnu::always_inline]] Departure switch_to(Runnable* successor) {
    auto* fiber = static_cast<Context*>(successor);
    Continuation target = fiber != nullptr ? fiber->seize() : nullptr;
    if (target == nullptr || fiber->home() != this || slow_path_after_seize() != 0 ||
        ExceptionState::any_in(exceptions_)) [[unlikely]] {
      return fiber != nullptr && !fiber->started() ? switch_to_new(*fiber)
                                                   : switch_slow(fiber, target);
    }
    leaving_ = running_;
    running_ = fiber;
    return {.to = target, .data = this};
  }
  Departure switch_slow(Context* successor, Continuation seized);
  Departure switch_to_new(Context& fiber);
  Departure yield_slow();
  Departure lend_slow(Context& borrowed);
  Runnable* find_successor_slow(Context* lender, bool is_plain);
  void switch_announced(Continuation target);

  // These make the fiber the running one, given what seize returned, and say where to jump.
  Continuation claim(Context& fiber, Continuation seized);  // Null if it cannot run yet.
  Continuation claim_or_loop(Context* fiber, Continuation seized);
  Continuation start(Context& fiber);
  Departure leave_finished_slow(Context* successor, Continuation seized, StackCache& cache,
                                const Stack& stack);
  void report_switch(Context* successor);
  // For a policy that times turns.
  void begin_turn(const Context& fiber) {
    turn_.group = fiber.group();
    turn_.priority = fiber.priority();
  }
  void end_turn();

  Relaxed<Context*> running_;    // From just before the switch to it.
  Context* leaving_ = &nobody_;  // Where the side that is resumed stores the other's continuation.
  void* exceptions_ = nullptr;
  FloatMode float_mode_;
  bool has_stack_activity_ = false;
  Turn turn_;  // The present one, except that `end` is that of the one before.
  const EntryPoint entry_;
  Placeholder loop_;
  Placeholder nobody_;  // For a flow that will never be resumed.
};

[[gnu::always_inline]] inline Context* Switcher::find_successor(Context* lender) {
  status().count(WorkerStatus::started, -1, true);
  has_stack_activity_ = true;
  const bool is_plain = is_plain_switch();
  if (is_plain && lender == nullptr) return static_cast<Context*>(next());
  if (!is_plain || lender->home() != this) [[unlikely]] {
    return static_cast<Context*>(find_successor_slow(lender, is_plain));
  }
  status().count(WorkerStatus::waiting, -1, true);
  return lender;
}

inline bool Switcher::start_in_place(Context& fiber, const StackClass& stack_class,
                                     const Stack& stack) {
  if (fiber.started() || slow_path() != 0 || fiber.stack_class != &stack_class) return false;
  stack_class.cache(index()).keep_reservation();
  adopt(fiber, WorkerStatus::unstarted);
  fiber.stack = stack;
  running_ = &fiber;
  return true;
}

[[gnu::always_inline]] inline Departure Switcher::leave_finished(Context* successor,
                                                                 const StackClass& stack_class,
                                                                 const Stack& stack) {
  StackCache& cache = stack_class.cache(index());
  if (stack.leftover != nullptr) [[likely]] {
    leaving_ = static_cast<Placeholder*>(stack.leftover);
  }
  Continuation target = successor != nullptr ? successor->seize() : nullptr;
  if (target == nullptr || successor->home() != this || slow_path_after_seize() != 0) [[unlikely]] {
    return leave_finished_slow(successor, target, cache, stack);
  }
  running_ = successor;
  cache.give_back(stack);
  return {.to = target, .data = this};
}

}  // namespace fiberio::detail
