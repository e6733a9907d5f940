#pragma once

// How something other than a wait hears that a waiter has been interrupted.
//
// A listener belongs to the cancel scope that was innermost when it was added, and ends with that.
// Its waiter's lock guards the list, which only the waiter itself changes. Whoever raises a verdict
// or shortens a deadline has the listeners that it passes queued, under that lock, and calls them
// once it holds no lock, since they run the program's code.
//
// A listener is in at most one queue. One that is queued already is skipped, which is safe because
// its flag is cleared before it looks: the flag and the verdicts are seq_cst, so it then sees the
// change of whoever skipped it.

#include <atomic>
#include <memory>
#include <utility>

#include <fiberio/schedulers/detail/cancel_state.h>

namespace fiberio::detail {

class InterruptionListener {
 public:
  explicit InterruptionListener(const CancelState* innermost) : scope(innermost) {}
  virtual ~InterruptionListener() = default;

  // Any thread, perhaps after `end`. Its waiter may have been interrupted, or will be sooner.
  virtual void review() noexcept = 0;
  // Its scope is ending, and must not be looked at after this.
  virtual void end() noexcept = 0;

  const CancelState* const scope;
  std::shared_ptr<InterruptionListener> outer;  // The next in its waiter's list.

 private:
  friend class ListenerQueue;

  std::atomic<bool> is_queued_ = false;
  std::shared_ptr<InterruptionListener> next_queued_;
};

// Declare it before the guards of the locks, as a WakeList, so that it is destroyed after them.
class ListenerQueue {
 public:
  ListenerQueue() = default;
  ListenerQueue(const ListenerQueue&) = delete;
  ListenerQueue& operator=(const ListenerQueue&) = delete;
  ~ListenerQueue() {
    while (first_ != nullptr) {
      const std::shared_ptr<InterruptionListener> listener = std::move(first_);
      first_ = std::move(listener->next_queued_);
      listener->is_queued_ = false;
      listener->review();
    }
  }

  // Queues a waiter's listeners, under its lock.
  void add_all(const std::shared_ptr<InterruptionListener>& innermost) {
    for (const auto* each = &innermost; *each != nullptr; each = &(*each)->outer) {
      if (!(*each)->is_queued_.exchange(true)) (*each)->next_queued_ = std::exchange(first_, *each);
    }
  }

 private:
  std::shared_ptr<InterruptionListener> first_;
};

}  // namespace fiberio::detail
