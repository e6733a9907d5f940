#include "callbacks/timer_hub.h"

#include "runtime/launcher.h"
#include "wait/thread_role.h"

namespace fiberio::detail {

using Activity = TimerState::Activity;

inline void TimerHub::set_alarm(TimePoint time) {
  // An alarm that is too early is left to ring for nothing, once.
  if (time >= alarm_time_) return;
  alarm_time_ = time;
  worker_->timers().disarm(*this);
  worker_->arm(*this, time);
}

inline void TimerHub::link(TimerState& timer, TimePoint time) {
  wheel_.insert(timer, to_ticks(time));
  set_alarm(time);
}

// Also takes the timer out of the wheel.
inline void TimerHub::set_pending(TimerState& timer, bool pending) {
  if (timer.is_linked()) wheel_.erase(timer);
  if (std::exchange(timer.pending, pending) == pending) return;
  if (timer.recurring || worker_ == nullptr) return;
  if (pending && ++pending_one_shots_ == 1) RuntimeState::of(*worker_).registry().hold();
  if (!pending && --pending_one_shots_ == 0) RuntimeState::of(*worker_).registry().release();
}

inline void TimerHub::schedule(TimerState& timer, TimePoint due) {
  if (worker_ == nullptr) return;
  set_pending(timer, true);
  timer.due = due;
  if (timer.activity == Activity::idle) link(timer, due);
}

inline void TimerHub::drop_reference(Lock& lock) {
  const bool last = --references_ == 0;
  lock.unlock();
  if (last) delete this;
}

inline void TimerHub::free_if_unused(TimerState& timer, Lock& lock) {
  if (timer.owned || timer.pending || timer.activity != Activity::idle) {
    lock.unlock();
    return;
  }
  drop_reference(lock);
  delete &timer;
}

void TimerHub::add(TimerState& timer) {
  const TimePoint due = timer.original.after(now());
  const Lock lock(lock_);
  ++references_;
  schedule(timer, due);
}

bool TimerHub::cancel(TimerState& timer) {
  const Lock lock(lock_);
  const bool was_pending = timer.pending && worker_ != nullptr;
  set_pending(timer, false);
  return was_pending;
}

void TimerHub::reset(TimerState& timer, Duration duration) {
  const TimePoint due = duration.after(now());
  const Lock lock(lock_);
  timer.period = duration;
  // A callback may reset its timer while another thread is destroying it.
  if (timer.destroyer == nullptr) schedule(timer, due);
}

void TimerHub::detach(TimerState& timer) {
  Lock lock(lock_);
  timer.owned = false;
  free_if_unused(timer, lock);
}

void TimerHub::destroy(TimerState& timer) {
  if (process_.is_inherited()) return;
  Callback<void()> callback;  // Destroyed here and unlocked, unless it is the caller.
  Lock lock(lock_);
  set_pending(timer, false);
  if (timer.activity == Activity::calling && timer.caller != &Waiter::current() &&
      !is_exiting_from_inside()) {
    WaitList destroyer;
    WaitNode wait_node(Waiter::current());
    timer.destroyer = &destroyer;
    Waiter::current().wait_in(destroyer, wait_node, lock, {{"destroy a Timer", &timer}},
                              Interruptible::no);
    lock.lock();
  }
  if (timer.activity == Activity::queued) callback = std::move(timer.callback);
  timer.owned = false;
  free_if_unused(timer, lock);
}

void TimerHub::fire() {
  // More than this at once would only reserve stacks for fibers that cannot run yet.
  constexpr int kMostPerFiring = 256;
  const TimePoint time = now();
  const Lock lock(lock_);
  alarm_time_ = TimePoint::max();
  if (worker_ == nullptr) return;
  TimePoint soonest = time;
  for (int count = 0; count < kMostPerFiring; ++count) {
    auto* timer = static_cast<TimerState*>(wheel_.pop_due(to_ticks(time)));
    if (timer == nullptr) break;
    if (!try_spawn(
            RuntimeState::of(*worker_), nullptr, [this, timer] { run(*timer); }, &callback_name_)) {
      wheel_.insert(*timer, to_ticks(timer->due));
      soonest += kSpawnRetryDelay;
      break;
    }
    timer->activity = Activity::queued;
  }
  set_alarm(std::max(to_time(wheel_.next_deadline()), soonest + TimePoint::duration(1)));
}

void TimerHub::run(TimerState& timer) {
  WakeList chosen;
  Lock lock(lock_);
  if (worker_ != nullptr && timer.pending && timer.due <= now()) call(timer, lock);
  timer.activity = Activity::idle;
  if (worker_ == nullptr) timer.pending = false;
  if (timer.pending) link(timer, timer.due);
  if (timer.destroyer != nullptr) timer.destroyer->choose_all(chosen);
  free_if_unused(timer, lock);
}

void TimerHub::call(TimerState& timer, Lock& lock) {
  std::shared_ptr<const void> owner = timer.condition ? timer.condition->lock() : nullptr;
  const bool wanted = !timer.condition || owner.use_count() > 0;
  if (!wanted || !timer.recurring) set_pending(timer, false);
  if (!wanted) return;
  timer.activity = Activity::calling;
  timer.caller = &Waiter::current();
  lock.unlock();
  invoke_callback(timer.callback);
  owner.reset();  // This may destroy the Timer, which still counts as doing so from its callback.
  const TimePoint time = now();
  lock.lock();
  if (timer.recurring && timer.due <= time) {
    const auto period = timer.period.nanoseconds();
    timer.due = timer.period.after(time - ((time - timer.due) % period));
  }
}

void TimerHub::shut_down() {
  Lock lock(lock_);
  Worker& worker = *std::exchange(worker_, nullptr);
  worker.timers().disarm(*this);
  if (pending_one_shots_ > 0) RuntimeState::of(worker).registry().release();
  while (auto* timer = static_cast<TimerState*>(wheel_.pop_due(TimerWheel::kNever))) {
    timer->pending = false;
    free_if_unused(*timer, lock);  // The runtime's reference keeps the hub.
    lock.lock();
  }
}

void TimerHub::abandon() {
  Lock lock(lock_);
  drop_reference(lock);
}

}  // namespace fiberio::detail
