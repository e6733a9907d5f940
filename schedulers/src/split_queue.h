#pragma once

#include <fiberio/schedulers/shared_queue.h>
#include <fiberio/schedulers/worker_queue.h>

namespace fiberio {

// One worker's queue, in two parts: fibers that are bound to it, and those that others may take
// because they are new or movable. Tickets merge the two in arrival order.
class SplitQueue {
 public:
  void push_bound(Runnable& fiber, bool from_owner) {
    fiber.set_ticket(unbound.next_ticket());
    bound_.push(fiber, from_owner);
  }

  // The rest are for the owner.
  [[nodiscard]] bool empty() const { return bound_.empty() && unbound.empty(); }

  Runnable* pop() {
    if (!unbound.empty() || bound_.has_mail()) [[unlikely]] {
      return pop_oldest();
    }
    return bound_.pop_own();
  }

  // For Policy::rotate.
  Runnable* rotate(Runnable& fiber) {
    if (!unbound.empty() || fiber.is_movable()) [[unlikely]] {
      return rotate_slow(fiber);
    }
    fiber.set_ticket(0);  // No unbound fiber is older.
    return bound_.rotate(fiber);
  }

  SharedQueue unbound;

 private:
  [[gnu::noinline, gnu::flatten]] Runnable* pop_oldest() {
    if (bound_.has_mail()) [[unlikely]] {
      return pop_with_mail();
    }
    const Runnable* oldest = bound_.front_own();
    if (oldest != nullptr && unbound.front_ticket() >= oldest->ticket()) return bound_.pop_own();
    Runnable* fiber = unbound.pop();
    return fiber != nullptr ? fiber : bound_.pop_own();
  }

  [[gnu::noinline]] Runnable* pop_with_mail() {
    bound_.front();  // It collects the mail.
    return pop_oldest();
  }

  [[gnu::noinline]] Runnable* rotate_slow(Runnable& fiber) {
    if (bound_.has_mail() || fiber.is_movable()) return nullptr;
    push_bound(fiber, true);
    return pop_oldest();
  }

  WorkerQueue bound_;
};

}  // namespace fiberio
