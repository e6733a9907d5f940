#pragma once

#include <algorithm>
#include <atomic>
#include <utility>

#include <fiberio/runtime/clock.h>
#include <fiberio/schedulers/detail/spin_lock.h>
#include <fiberio/schedulers/detail/wait_list.h>
#include <fiberio/timers/detail/timer_wheel.h>

namespace fiberio::detail {

inline TimerWheel::Ticks to_ticks(TimePoint time) {
  return std::max<TimePoint::rep>(time.time_since_epoch().count(), 0);
}

inline TimePoint to_time(TimerWheel::Ticks ticks) {
  return TimePoint(TimePoint::duration(std::min(ticks, to_ticks(TimePoint::max()))));
}

class Alarm : public TimerWheel::Entry {
 public:
  // Called under the queue's lock when the alarm is due, so disarm waits for it. Returning true
  // promises that the alarm lives until fire, which follows outside the lock.
  virtual bool should_fire() = 0;
  virtual void fire() = 0;

 protected:
  ~Alarm() = default;
};

// One worker's alarms. Any thread may arm and disarm.
class TimerQueue {
 public:
  // True if this is now the earliest, so that a sleeping worker has to be woken for it.
  bool arm(Alarm& alarm, TimePoint time);
  // False if it was not armed.
  bool disarm(Alarm& alarm);
  // The same, but next() stays as it is, at the price of one early wakeup. Then a thread that arms
  // and cancels over and over does not wake the worker each time.
  bool disarm_lazily(Alarm& alarm) {
    const SpinGuard guard(lock_);
    if (!alarm.is_linked()) return false;
    wheel_.erase(alarm);
    return true;
  }

  // Returns how many fired. The Monitor does this for a worker that is stuck.
  int fire_due(TimePoint now);

  // For a clock that starts again. Only while the queue is empty and no other thread uses it.
  void rewind() {
    const SpinGuard guard(lock_);
    wheel_.rewind();
    publish_next();
  }

  // Nothing is due before this. A hint to take the lock: the dispatcher's fences order it against
  // the worker's sleep, as they do a queue.
  [[nodiscard]] TimePoint next() const { return next_.load(std::memory_order_relaxed); }

 private:
  void publish_next() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);

  SpinLock lock_;
  std::atomic<TimePoint> next_ = TimePoint::max();
  TimerWheel wheel_ ABSL_GUARDED_BY(lock_);
};

// Has a waiter look at the clock by a given time. It stays set from one wait to the next, since
// most deadlines only ever move later: a run of waits under them then never touches the wheel, and
// costs one early look.
//
// The waiter opens its wait and then reads `time_`; the firing clears that and then nudges. All are
// seq_cst, so a waiter that counts on the alarm is found waiting.
class WaitAlarm final : Alarm {
 public:
  explicit WaitAlarm(Wakeable& waiter) : waiter_(waiter) {}
  WaitAlarm(const WaitAlarm&) = delete;
  WaitAlarm& operator=(const WaitAlarm&) = delete;
  ~WaitAlarm() { clear(); }  // Not while a wait is open, since it may be about to fire.

  [[gnu::noinline]] void clear() {
    if (queue_ != nullptr) std::exchange(queue_, nullptr)->disarm(*this);
  }

  // For the waiter, on the queue's own worker, with its wait open.
  void fire_by(TimePoint time, TimerQueue& queue) {
    if (queue_ != &queue || time_.load() > time) [[unlikely]] {
      rearm(time, queue);
    }
  }

 private:
  [[gnu::noinline]] void rearm(TimePoint time, TimerQueue& queue) {
    clear();
    queue_ = &queue;
    time_.store(time, std::memory_order_relaxed);  // The queue's lock publishes it.
    queue.arm(*this, time);
  }
  bool should_fire() override {
    time_.store(TimePoint::max());
    return waiter_.wait_word().nudge();
  }
  void fire() override { waiter_.schedule({.reason = Wakeup::Reason::timer}); }

  Wakeable& waiter_;
  TimerQueue* queue_ = nullptr;
  std::atomic<TimePoint> time_ = TimePoint::max();
};

}  // namespace fiberio::detail
