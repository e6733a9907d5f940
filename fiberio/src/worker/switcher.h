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

class Switcher : public WorkerSlot {
 public:
  // For the running fiber. Each is the first half of a switch, as jump.h describes, and arrive is
  // the second. The fiber may be on another worker by then.
  Departure yield() {
    if (pacer_.tick() && slow_path() == 0) [[likely]] {
      if (Runnable* successor = rotate(*running_)) [[likely]] {
        return switch_to(successor);
      }
    }
    return yield_slow();
  }
  // The fiber stays suspended until something schedules it.
  Departure suspend() {
    status().count(WorkerStatus::waiting, 1, true);
    return switch_to(loop_is_due() ? nullptr : next());
  }
  // The same for a joiner. It lends its turn to `joined` if that has not started, and gets the turn
  // back at the end, which keeps fork-join trees depth-first and so small.
  Departure suspend_for(Context& joined) {
    status().count(WorkerStatus::waiting, 1, true);
    const bool to_loop = loop_is_due();
    if ((to_loop && !may_lend_turn()) || !withdraw(joined)) [[unlikely]] {
      return switch_to(to_loop ? nullptr : next());
    }
    joined.lender = running_;
    if (to_loop) held_ = &joined;
    return switch_slow(to_loop ? nullptr : &joined, nullptr);
  }
  static void arrive(Arrival arrival) {
    if (arrival.from == nullptr) return;
    auto& host = *static_cast<Switcher*>(arrival.data);
    delay_point();
    std::exchange(host.leaving_, &host.nobody_)->suspend_at(arrival.from);
  }

  // Has the next switch look at the clock, after a turn that may have been long.
  void hurry() { pacer_.hurry(); }

  // For the function at the bottom of every fiber's stack, in this order.
  static Switcher& arrive_at_entry(Arrival arrival) {
    announced_arrival(arrival);
    return *static_cast<Switcher*>(arrival.data);
  }
  void reset_float_mode() const { float_mode_.apply(); }
  void disown_running() { running_ = nullptr; }  // Before its record can be freed.
  // Wakes the finished fiber's joiners, and returns the next fiber, or null for the loop.
  Context* find_successor(WakeList& joiners, const Context* lender);
  // A new fiber takes over a finished one's stack, and needs no switch. False if it cannot.
  bool start_in_place(Context& fiber, const StackClass& stack_class, Stack stack);
  Departure leave_finished(Context* successor, const StackClass& stack_class, Stack stack);

  // Null in the loop, and once a fiber has nothing of the user's left to run. Other threads may
  // only compare it.
  [[nodiscard]] Context* running() const { return running_; }
  // For a signal handler. The thread is on the stack of one of these, if any is a fiber.
  [[nodiscard]] std::array<const Context*, 2> occupants() const { return {running_, leaving_}; }
  [[nodiscard]] std::uint64_t switches() const { return pacer_.switches(); }  // Any thread.

  // Whether a fiber has started or finished here since the last call.
  bool take_stack_activity() { return std::exchange(has_stack_activity_, false); }

 protected:
  Switcher(Dispatcher& dispatcher, bool has_peers, bool borrowed, EntryPoint entry);
  ~Switcher() = default;

  // For the loop. bind_to_thread comes each time that a thread begins to drive the worker.
  void bind_to_thread();
  void resume(Runnable& next);

  PollPacer pacer_;
  Runnable* held_ = nullptr;  // Dequeued, for the loop to run next.

 private:
  // Stands for a flow that is no fiber.
  struct Placeholder final : Context {
    Placeholder() : Context(nullptr) {}
  };

  bool loop_is_due() {
    if (pacer_.tick() && slow_path() == 0) [[likely]] {
      return false;
    }
    return pacer_.is_due_after_tick() || is_recalled();
  }
  // A run of lent turns goes on through polls, until the pacer ends it.
  bool may_lend_turn() { return !is_recalled() && pacer_.may_prolong_turn(); }

  // The flags, read after a seize for the sake of dumps.
  [[nodiscard]] std::uint8_t slow_path_after_seize() const {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    return slow_path();
  }

  // Leaves the running fiber for `successor`, or for the loop if that is null.
  Departure switch_to(Runnable* successor) {
    auto* fiber = static_cast<Context*>(successor);
    Continuation target = fiber != nullptr ? fiber->seize() : nullptr;
    if (target == nullptr || fiber->home() != this || slow_path_after_seize() != 0 ||
        ExceptionState::any_in(exceptions_)) [[unlikely]] {
      return switch_slow(fiber, target);
    }
    leaving_ = running_;
    running_ = fiber;
    return {.to = target, .data = this};
  }
  Departure switch_slow(Context* successor, Continuation seized);
  Departure yield_slow();
  void switch_announced(Continuation target);
  static void announced_arrival(Arrival arrival) {
    tsan_release(static_cast<Switcher*>(arrival.data)->leaving_);
    arrive(arrival);
  }

  // These make the fiber the running one, given what seize returned, and say where to jump.
  Continuation claim(Context& fiber, Continuation seized);  // Null if it cannot run yet.
  Continuation claim_or_loop(Context* fiber, Continuation seized);
  void report_switch(Context* successor);

  Relaxed<Context*> running_;    // From just before the switch to it.
  Context* leaving_ = &nobody_;  // Where the side that is resumed stores the other's continuation.
  void* exceptions_ = nullptr;
  FloatMode float_mode_;
  bool has_stack_activity_ = false;
  const EntryPoint entry_;
  Placeholder loop_;
  Placeholder nobody_;  // What a finished fiber leaves behind is stored here, and never used.
};

[[gnu::always_inline]] inline Continuation Switcher::claim(Context& fiber, Continuation seized) {
  if (seized == nullptr && fiber.started()) return nullptr;
  if (slow_path_after_seize() != 0) [[unlikely]] {
    report_switch(&fiber);
  }
  if (seized == nullptr) {
    adopt(fiber);
    has_stack_activity_ = true;
    fiber.stack = fiber.stack_class->cache(index()).take();
    seized = entry_.on(fiber.stack);
  } else if (fiber.home() != this) [[unlikely]] {
    tsan_acquire(&fiber);
    adopt(fiber);
  }
  running_ = &fiber;
  return seized;
}

[[gnu::always_inline]] inline Continuation Switcher::claim_or_loop(Context* fiber,
                                                                   Continuation seized) {
  if (fiber != nullptr) [[likely]] {
    if (Continuation target = claim(*fiber, seized)) [[likely]] {
      return target;
    }
    held_ = fiber;
  }
  if (slow_path() != 0) [[unlikely]] {
    report_switch(nullptr);
  }
  running_ = nullptr;
  return loop_.seize();
}

[[gnu::always_inline]] inline Context* Switcher::find_successor(WakeList& joiners,
                                                                const Context* lender) {
  status().count(WorkerStatus::started, -1, true);
  has_stack_activity_ = true;
  const bool to_loop = loop_is_due();

  Runnable* successor = nullptr;
  while (const WaitNode* node = joiners.take()) {
    Wakeable& joiner = *node->runnable;
    if (!joiner.wait_word().deliver()) continue;
    if (&joiner == lender && joiner.home() == this && (!to_loop || may_lend_turn())) {
      status().count(WorkerStatus::waiting, -1, true);
      successor = &joiner;
    } else {
      joiner.schedule({});
    }
  }
  if (to_loop) [[unlikely]] {
    held_ = std::exchange(successor, nullptr);
  } else if (successor == nullptr) {
    successor = next();
  }
  return static_cast<Context*>(successor);
}

inline bool Switcher::start_in_place(Context& fiber, const StackClass& stack_class, Stack stack) {
  if (fiber.started() || slow_path() != 0 || fiber.stack_class != &stack_class) return false;
  stack_class.cache(index()).keep_reservation();
  adopt(fiber);
  fiber.stack = stack;
  running_ = &fiber;
  return true;
}

// The successor gets its stack first, since this one is in use until the jump.
[[gnu::always_inline]] inline Departure Switcher::leave_finished(Context* successor,
                                                                 const StackClass& stack_class,
                                                                 Stack stack) {
  Continuation target =
      claim_or_loop(successor, successor != nullptr ? successor->seize() : nullptr);
  stack_class.cache(index()).give_back(stack);
  return {.to = target, .data = this};
}

}  // namespace fiberio::detail
