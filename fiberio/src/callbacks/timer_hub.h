#pragma once

// One worker's Timers. Each is an Alarm in the worker's TimerQueue. The hub holds the lock that
// guards them all, which comes before the queue's, and it outlives the runtime for as long as any
// of their handles does.
//
// A timer is `pending` while its callback is still to start. Separately it goes round four stages,
// and since only an idle timer is armed, its calls cannot overlap:
//
//   idle --> armed --> fired --> calling --> idle
//
// cancel and reset take an armed timer back to idle, unless the queue is already firing it. From
// then on they only change `pending` and `due`. The timer's fiber checks both before it calls, and
// arms the timer again if it is still pending afterwards.
//
// Once a timer is neither owned nor pending it is never called again. Whoever makes it so destroys
// the callback, unless that is running, and whoever finds it idle as well frees the timer.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include <absl/base/thread_annotations.h>
#include <boost/intrusive/list.hpp>

#include <fiberio/runtime/callback.h>

#include "runtime/launcher.h"
#include "wait/waiter.h"
#include "worker/timer_queue.h"

namespace fiberio::detail {

class TimerHub;

struct TimerState final : Alarm {
  enum class Stage : std::uint8_t { idle, armed, fired, calling };
  using Hook = boost::intrusive::list_member_hook<
      boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

  TimerState(TimerHub& home, Duration delay, bool repeats, Callback<void()> function)
      : hub(home), callback(std::move(function)), original(delay), recurring(repeats) {}

  bool should_fire() override { return true; }
  void fire() override;

  TimerHub& hub;
  Hook hook;  // Links it into one of the hub's lists.
  Callback<void()> callback;
  std::optional<std::weak_ptr<const void>> condition;  // The callback runs only while this lives.
  const Duration original;
  Duration period = original;
  TimePoint due;
  const bool recurring;
  bool pending = false;
  bool owned = true;  // Whether a Timer handle points to it.
  bool being_destroyed = false;
  Stage stage = Stage::idle;
  const Waiter* caller = nullptr;  // The fiber that runs the callback.
  WaitList* destroyer = nullptr;   // Where ~Timer waits for that fiber.
};

// The hub is an Alarm too, which fires when it is time to retry a spawn that has failed.
class TimerHub final : Alarm {
 public:
  explicit TimerHub(Worker& worker) : worker_(&worker) {}

  // These serve the Timer handle, on any thread.
  void add(TimerState& timer);
  bool cancel(TimerState& timer);
  void reset(TimerState& timer, Duration duration);
  void hasten(TimerState& timer);  // Makes it due now, if it is pending.
  void detach(TimerState& timer);
  void destroy(TimerState& timer);

  // The runtime calls these, in this order. The hub frees itself once it is abandoned and its last
  // timer is gone.
  void shut_down();
  void abandon();

 private:
  friend TimerState;
  using List = boost::intrusive::list<
      TimerState, boost::intrusive::member_hook<TimerState, TimerState::Hook, &TimerState::hook>,
      boost::intrusive::constant_time_size<false>>;

  ~TimerHub() = default;

  bool should_fire() override { return true; }
  void fire() override;
  void on_fired(TimerState& timer);
  void run(TimerState& timer);
  void wait_for_callback(TimerState& timer);

  void arm(TimerState& timer) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void schedule(TimerState& timer, TimePoint due) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void set_pending(TimerState& timer, bool pending) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void spawn_for_fired() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  // Lets go of the lock while the callback runs.
  void call(TimerState& timer) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  // These unlock first, since they may run the user's destructors or free the hub.
  void unlock_and_free_if_unused(TimerState& timer) ABSL_UNLOCK_FUNCTION(lock_);
  void unlock_and_drop_reference() ABSL_UNLOCK_FUNCTION(lock_);

  // Getting the name may throw, so it is not left until a timer fires.
  const std::string& callback_name_ = CallbackNames::get().timer;
  const ProcessStamp process_;
  SpinLock lock_;
  Worker* worker_ ABSL_GUARDED_BY(lock_);               // Null once the runtime is shutting down.
  std::int64_t references_ ABSL_GUARDED_BY(lock_) = 1;  // The runtime's, and one for each timer.
  std::int64_t pending_one_shots_ ABSL_GUARDED_BY(lock_) = 0;
  List armed_ ABSL_GUARDED_BY(lock_);
  List awaiting_fiber_ ABSL_GUARDED_BY(lock_);  // These have fired, in this order.
  int unstarted_fibers_ ABSL_GUARDED_BY(lock_) = 0;
  bool retry_is_armed_ ABSL_GUARDED_BY(lock_) = false;
};

}  // namespace fiberio::detail
