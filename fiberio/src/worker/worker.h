#pragma once

// A worker runs fibers on one thread.
//
// Fibers switch straight to one another (worker_switch.cc). The thread's own stack runs the loop
// (worker_loop.cc), which gets control only when no fiber is ready, a poll is due, or the thread is
// wanted back. So polling and sleeping never happen on a fiber's stack.
//
// A fiber can be queued, by its waker or by its own yield, while it is still running here. Another
// worker may then dequeue it, and finds its continuation null until the side that it switches to
// has stored it. That worker waits in its loop, never on a fiber: two workers that each held the
// other's next fiber would wait for ever.
//
// A dump reads the stacks of suspended fibers, and must hold each still without slowing ordinary
// switches. It gives every worker Care::inspected, has all threads fence (membarrier), and then
// reads a fiber's continuation under the fiber's lock. A worker clears the continuation and only
// then looks at its cares. So either the dump finds null, or the worker sees that it is inspected
// and passes through that lock before it goes on.

#include <pthread.h>

#include <array>
#include <atomic>
#include <cstdint>

#include <fiberio/reactor/detail/reactor.h>
#include <fiberio/schedulers/detail/dispatcher.h>

#include "context/stack_cache.h"
#include "context/thread_state.h"
#include "task/fiber_state.h"
#include "worker/block_cache.h"
#include "worker/meter.h"
#include "worker/pacing.h"
#include "worker/timer_queue.h"

namespace fiberio::detail {

class Monitor;
struct WorkerSetup {
  bool has_peers;
  bool borrowed;  // It has no thread of its own, and starts out away.
  bool ring;
  bool sqpoll;
};

class Worker final : public WorkerSlot {
 public:
  // Reasons for a switch to take the slow path.
  enum class Care : std::uint8_t { sanitized = 1, observed = 2, inspected = 4 };

  Worker(RuntimeState& runtime, WorkerSetup setup);

  // Before its first fiber. For the worker's thread.
  void start();
  // Before any worker starts.
  void join_monitor(Monitor& monitor);

  // Any thread. It releases, so that the worker sees the observer, or that the dump is over.
  void set_care(Care care, bool on);

  // Null on a plain thread.
  static Worker* current() { return static_cast<Worker*>(WorkerSlot::current()); }

  // Also null in a worker's loop, and once a fiber has nothing of the user's left to run.
  static FiberState* current_fiber() {
    const Worker* worker = current();
    return worker != nullptr ? worker->running_ : nullptr;
  }

  // For the worker's thread, outside any fiber.
  void run_until_recalled();
  bool run_ready();  // Gives each ready fiber one turn, without sleeping. False if there was none.

  // Any thread. Ends run_until_recalled at the next switch.
  void recall();
  void forget_recall() { recalled_.store(false, std::memory_order_relaxed); }

  // Any thread.
  void arm(Alarm& alarm, TimePoint time) {
    if (timers_.arm(alarm, time) && current() != this) wake();
  }

  // For the running fiber. It may be on another worker when these return.
  void yield();
  void yield_after_long_turn();
  void switch_out(FiberState* joined);  // Until it is scheduled.

  [[nodiscard]] FiberState& running() const { return *running_; }
  [[nodiscard]] FiberState* running_if_any() const { return running_; }
  void disown_running() { running_ = nullptr; }  // Before its record can be freed.
  // For a signal handler: the fibers, if any, on one of whose stacks the thread is.
  [[nodiscard]] std::array<const FiberState*, 2> occupants() const { return {running_, leaving_}; }

  [[nodiscard]] RuntimeState& runtime() const { return runtime_; }
  [[nodiscard]] const WorkerMeter& meter() const { return meter_; }
  [[nodiscard]] std::uint64_t switches() const { return pacer_.switches(); }
  // Zero until it has started.
  [[nodiscard]] pthread_t thread() const { return thread_; }
  Reactor& reactor() { return reactor_; }
  TimerQueue& timers() { return timers_; }
  StackCache& stacks() { return stacks_; }
  BlockCache& blocks() { return blocks_; }

  Worker* next_on_thread = nullptr;  // ThreadWaiter's list of the workers that borrow its thread.

 private:
  friend class DebuggerMap;

  void tickle() override;

  // The loop.
  void begin_driving();
  void end_driving();
  void begin_work();
  void set_awake(bool awake);
  Runnable* next_or_stolen();
  void leave_work_behind();
  Runnable* search();
  Runnable* linger();
  Runnable* sleep();
  void poll();
  void handle_events();
  void help_stuck_peers();
  void resume(Runnable& next);

  // Switching.
  [[nodiscard]] bool is_recalled() const { return recalled_.load(std::memory_order_relaxed); }
  [[nodiscard]] std::uint8_t cares() const {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    return cares_.load(std::memory_order_acquire);
  }
  void take_care(FiberState* next);
  bool loop_is_due();
  static Continuation seize(FiberState& fiber);
  Continuation claim(FiberState& fiber, Continuation continuation);
  Continuation claim_or_loop(FiberState* next, Continuation seized);
  void yield_the_long_way();
  void switch_to(Runnable* next);
  void switch_with_care(FiberState* next, Continuation seized);
  void switch_out_joining(FiberState& joined);
  bool may_lend_turn();
  static void arrive(Arrival arrival);
  static void arrive_with_care(Arrival arrival);
  void arrive_from_other_than_fiber(Continuation from);
  Runnable* find_successor(WakeList& joiners, const FiberState* lender);
  bool start_in_place(FiberState& fiber, Stack stack);
  static Departure fiber_main(Arrival arrival);

  FiberState* running_ = nullptr;  // From just before the switch to it.
  FiberState* leaving_ = nullptr;  // Only during a switch from it.
  void* exceptions_ = nullptr;
  PollPacer pacer_;
  // Only a request to look: the loop's caller has its own lock for the reason, and the dispatcher's
  // fences order it against sleep.
  std::atomic<bool> recalled_ = false;
  bool poll_is_due_ = false;
  std::atomic<std::uint8_t> cares_ = 0;
  const bool borrowed_;
  bool awake_ = false;  // As the monitor counts it.

  Continuation loop_ = nullptr;
  Runnable* held_ = nullptr;  // Dequeued, for the loop to run next.
  Stack spent_stack_;         // Only during a switch from a fiber that has finished.
  FloatMode float_mode_;
  Linger linger_;

  RuntimeState& runtime_;
  Monitor* monitor_ = nullptr;
  Relaxed<pthread_t> thread_;
  WorkerMeter meter_;
  StackCache stacks_;
  BlockCache blocks_;
  Reactor reactor_;
  TimerQueue timers_;
};

inline Waiter& Waiter::current_on_entry() {
  if (WorkerSlot* slot = WorkerSlot::current_on_entry()) [[likely]] {
    return static_cast<Worker*>(slot)->running();
  }
  return of_this_thread();
}

}  // namespace fiberio::detail
