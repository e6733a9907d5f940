#pragma once

#include <absl/status/status.h>

#include <fiberio/schedulers/detail/spin_lock.h>
#include <fiberio/schedulers/detail/wait_list.h>

namespace fiberio {

class Event;

namespace detail {
class EventAwaiter;
class EventCase;

// Waits for a setter that refers to the caller's frame. Nothing ends the wait early or unwinds it,
// not even a simulation that has failed.
void wait_uninterruptibly(Event& event);
}  // namespace detail

// A flag that fibers and threads can wait for. It may be destroyed as soon as its last wait has
// returned; destroying it earlier stops the process.
class Event {
 public:
  Event() = default;
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

  // Releases every waiter, and all later ones until reset.
  void set();
  // Makes later waits wait again. Those that set released stay released.
  void reset();
  [[nodiscard]] bool is_set() const;

  // Waits until it is set. Fails only by interruption.
  absl::Status wait();

 private:
  friend class detail::EventAwaiter;
  friend class detail::EventCase;
  friend void detail::wait_uninterruptibly(Event& event);

  mutable detail::SpinLock lock_;
  bool set_ ABSL_GUARDED_BY(lock_) = false;
  detail::WaitList waiters_ ABSL_GUARDED_BY(lock_);
};

}  // namespace fiberio
