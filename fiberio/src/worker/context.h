#pragma once

#include <atomic>

#include <fiberio/schedulers/detail/dispatcher.h>
#include <fiberio/schedulers/detail/spin_lock.h>

#include "context/continuation.h"
#include "context/stack_allocator.h"

namespace fiberio::detail {

// A fiber as a worker sees it: a stack, and the place on it where the fiber is suspended. A plain
// thread has one too, so that it can wait as fibers do, and leaves it empty.
//
// The continuation is null while the fiber runs, and until the side that it switched to has stored
// it. That store releases and seize acquires, which passes the fiber from one worker to the next.
class Context : public Wakeable {
 public:
  [[nodiscard]] bool is_fiber() const { return home() != nullptr; }

  // Takes the continuation, for the worker that has dequeued the fiber. Null if the fiber is new,
  // or has not yet left the worker that it ran on.
  Continuation seize() {
    Continuation taken = continuation();
    if (taken != nullptr) [[likely]] {
      continuation_.store(nullptr, std::memory_order_relaxed);
    }
    return taken;
  }
  void suspend_at(Continuation place) { continuation_.store(place, std::memory_order_release); }
  // Any thread. Switcher says how a dump keeps it from changing.
  [[nodiscard]] Continuation continuation() const {
    return continuation_.load(std::memory_order_acquire);
  }

  // Held by other threads while they reach into the fiber, which therefore outlives them.
  SpinLock& lock() ABSL_LOCK_RETURNED(lock_) { return lock_; }

  StackClass* const stack_class = nullptr;
  Stack stack;  // From its first run.
  // When its latest wait began, by its worker's last look at the clock. A dump reads it as it does
  // the stack.
  TimePoint suspended_at;

 protected:
  Context(WorkerSlot& home, StackClass& stacks) : Wakeable(home), stack_class(&stacks) {}
  explicit Context(WakeDirectly wake_directly) : Wakeable(wake_directly) {}
  ~Context() = default;

  SpinLock lock_;
};

}  // namespace fiberio::detail
