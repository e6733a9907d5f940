#pragma once

// One worker's Timers.
//
// The hub's lock guards the hub and all its timers. A timer is `pending` while its callback is
// still to start, and separately is idle, queued (it has a fiber, which has not yet looked) or
// calling. It is in the wheel only when pending and idle, so calls cannot overlap. cancel and reset
// just change `pending` and `due`; a queued fiber checks both before it calls. The timer is freed
// by whoever finds it unowned, idle and not pending.
//
// The hub has a wheel of its own and is a single alarm in the worker's. That makes arming and
// cancelling one lock each, and lets the hub outlive the runtime for the sake of its handles.

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>

#include <fiberio/runtime/callback.h>
#include <fiberio/runtime/timer.h>

#include "runtime/launcher.h"
#include "wait/waiter.h"
#include "worker/timer_queue.h"

namespace fiberio::detail {

class TimerHub;
class Worker;

struct TimerState : TimerWheel::Entry {
  enum class Activity : std::uint8_t { idle, queued, calling };

  TimerState(TimerHub& home, Duration delay, bool repeats, Callback<void()> function)
      : hub(home), callback(std::move(function)), original(delay), recurring(repeats) {}

  Timer make_handle() { return Timer(this); }

  TimerHub& hub;
  Callback<void()> callback;
  std::optional<std::weak_ptr<const void>> condition;
  const Duration original;
  Duration period = original;
  TimePoint due;
  const bool recurring;
  bool pending = false;
  bool owned = true;
  Activity activity = Activity::idle;
  const Waiter* caller = nullptr;
  WaitList* destroyer = nullptr;
};

class TimerHub final : Alarm {
 public:
  explicit TimerHub(Worker& worker) : worker_(&worker) {}

  // For the handle. Any thread.
  void add(TimerState& timer);
  bool cancel(TimerState& timer);
  void reset(TimerState& timer, Duration duration);
  void detach(TimerState& timer);
  void destroy(TimerState& timer);

  // For the runtime. The hub frees itself once it is abandoned and its last timer is gone.
  void shut_down();
  void abandon();

 private:
  using Lock = SpinGuard;

  ~TimerHub() = default;

  bool should_fire() override { return true; }
  void fire() override;
  void run(TimerState& timer);
  void call(TimerState& timer, Lock& lock);

  // These need the lock.
  void schedule(TimerState& timer, TimePoint due);
  void set_pending(TimerState& timer, bool pending);
  void link(TimerState& timer, TimePoint time);
  void set_alarm(TimePoint time);
  // These release it.
  void free_if_unused(TimerState& timer, Lock& lock);
  void drop_reference(Lock& lock);

  const std::string& callback_name_ = CallbackNames::get().timer;  // Here, where it may throw.
  const ProcessStamp process_;
  SpinLock lock_;
  Worker* worker_;  // Null once the runtime is shutting down.
  std::int64_t references_ = 1;
  std::int64_t pending_one_shots_ = 0;
  TimePoint alarm_time_ = TimePoint::max();
  TimerWheel wheel_;
};

}  // namespace fiberio::detail
