#pragma once

#include <atomic>

#include <fiberio/schedulers/detail/spin_lock.h>
#include <fiberio/schedulers/runnable.h>

namespace fiberio {

// A first-in, first-out queue that any thread may fill and only its owner empties. The owner's own
// pushes and pops use no atomic read-modify-write.
//
// Other threads push to an inbox under a lock. `has_mail_` is only a hint to take that lock, so it
// is relaxed; the runtime's fences ensure that a worker about to sleep sees it.
class WorkerQueue {
 public:
  void push(Runnable& fiber, bool from_owner) {
    if (from_owner && !has_mail()) [[likely]] {
      own_.push_back(fiber);
    } else {
      post(fiber);  // The owner too, so as not to overtake what is in the inbox.
    }
  }

  // Owner only. The fiber that pop would return.
  Runnable* front() {
    if (has_mail()) [[unlikely]] {
      collect();
    }
    return front_own();
  }

  // Owner only.
  [[nodiscard]] bool empty() const { return !has_mail() && !has_own(); }

  // Owner only. push and pop, for Policy::rotate: it gives up if others have pushed.
  Runnable* rotate(Runnable& fiber) {
    if (has_mail()) return nullptr;
    if (!has_own()) return &fiber;
    Runnable& next = own_.front();
    own_.pop_front();
    if (has_own()) own_.front().prefetch();
    own_.push_back(fiber);
    return &next;
  }

  // Owner only.
  Runnable* pop() { return front() != nullptr ? pop_own() : nullptr; }

  // Owner only. front and pop in two halves, so that a caller can keep the rare one out of line.
  [[nodiscard]] bool has_mail() const { return has_mail_.load(std::memory_order_relaxed); }
  Runnable* front_own() { return has_own() ? &own_.front() : nullptr; }
  Runnable* pop_own() {
    if (!has_own()) return nullptr;
    Runnable& fiber = own_.front();
    own_.pop_front();
    if (has_own()) own_.front().prefetch();
    return &fiber;
  }

 private:
  [[nodiscard]] bool has_own() const { return !detail::is_empty(own_); }
  void post(Runnable& fiber);
  void collect();

  RunQueue own_;
  alignas(64) std::atomic<bool> has_mail_ = false;
  detail::SpinLock lock_;
  RunQueue inbox_ ABSL_GUARDED_BY(lock_);
};

}  // namespace fiberio
