#include "callbacks/timer_hub.h"

#include "wait/thread_role.h"

namespace fiberio::detail {

using Stage = TimerState::Stage;

void TimerState::fire() { hub.on_fired(*this); }

inline void TimerHub::arm(TimerState& timer) {
  timer.stage = Stage::armed;
  armed_.push_back(timer);
  worker_->arm(timer, timer.due);
}

// Also disarms the timer, unless the queue is already firing it. While any one-shot timer is
// pending, the hub holds up drain.
inline void TimerHub::set_pending(TimerState& timer, bool pending) {
  const bool was_pending = std::exchange(timer.pending, pending);
  if (worker_ == nullptr) return;
  if (timer.stage == Stage::armed && worker_->timers().disarm_lazily(timer)) {
    timer.hook.unlink();
    timer.stage = Stage::idle;
  }
  if (timer.recurring || was_pending == pending) return;
  if (pending && ++pending_one_shots_ == 1) RuntimeState::of(*worker_).registry().hold();
  if (!pending && --pending_one_shots_ == 0) RuntimeState::of(*worker_).registry().release();
}

inline void TimerHub::schedule(TimerState& timer, TimePoint due) {
  if (worker_ == nullptr) return;
  set_pending(timer, true);
  timer.due = due;
  if (timer.stage == Stage::idle) arm(timer);
}

inline void TimerHub::unlock_and_drop_reference() {
  const bool last = --references_ == 0;
  lock_.unlock();
  if (last) delete this;
}

inline void TimerHub::unlock_and_free_if_unused(TimerState& timer) {
  if (timer.owned || timer.pending || timer.stage == Stage::calling) {
    lock_.unlock();
  } else if (timer.stage == Stage::idle) {
    unlock_and_drop_reference();
    delete &timer;
  } else {
    // The queue or a fiber still has the timer, and will free it. The callback goes at once.
    const Callback<void()> unwanted = std::exchange(timer.callback, nullptr);
    lock_.unlock();
  }
}

void TimerHub::add(TimerState& timer) {
  const TimePoint due = timer.original.after(now());
  const SpinGuard guard(lock_);
  ++references_;
  schedule(timer, due);
}

bool TimerHub::cancel(TimerState& timer) {
  const SpinGuard guard(lock_);
  const bool was_pending = timer.pending && worker_ != nullptr;
  set_pending(timer, false);
  return was_pending;
}

void TimerHub::reset(TimerState& timer, Duration duration) {
  const TimePoint due = duration.after(now());
  const SpinGuard guard(lock_);
  timer.period = duration;
  // A callback may reset its timer while another thread is destroying it.
  if (!timer.being_destroyed) schedule(timer, due);
}

void TimerHub::hasten(TimerState& timer) {
  const TimePoint due = now();
  const SpinGuard guard(lock_);
  if (timer.pending) schedule(timer, due);
}

void TimerHub::detach(TimerState& timer) {
  lock_.lock();
  timer.owned = false;
  unlock_and_free_if_unused(timer);
}

void TimerHub::destroy(TimerState& timer) {
  if (process_.is_inherited()) return;
  lock_.lock();
  set_pending(timer, false);
  if (timer.stage == Stage::calling && timer.caller != &Waiter::current() &&
      !is_exiting_from_inside()) {
    timer.being_destroyed = true;
    lock_.unlock();
    wait_for_callback(timer);
    lock_.lock();
  }
  timer.owned = false;
  unlock_and_free_if_unused(timer);
}

void TimerHub::wait_for_callback(TimerState& timer) {
  SpinGuard guard(lock_);
  if (timer.stage != Stage::calling) return;
  WaitList destroyer;
  WaitNode wait_node(Waiter::current());
  timer.destroyer = &destroyer;
  Waiter::current().wait_in(destroyer, wait_node, guard, {{"destroy a Timer", &timer}},
                            Interruptible::no);
}

void TimerHub::on_fired(TimerState& timer) {
  lock_.lock();
  if (!timer.hook.is_linked()) {  // shut_down has dealt with it meanwhile.
    timer.stage = Stage::idle;
    return unlock_and_free_if_unused(timer);
  }
  timer.hook.unlink();
  timer.stage = Stage::fired;
  awaiting_fiber_.push_back(timer);
  spawn_for_fired();
  lock_.unlock();
}

void TimerHub::fire() {
  const SpinGuard guard(lock_);
  retry_is_armed_ = false;
  spawn_for_fired();
}

// A timer that this leaves in the list gets its turn when a fiber starts, or at the retry.
void TimerHub::spawn_for_fired() {
  // More than this would only reserve stacks for fibers that cannot run yet.
  constexpr int kMaxUnstartedFibers = 256;
  while (worker_ != nullptr && !awaiting_fiber_.empty() && !retry_is_armed_ &&
         unstarted_fibers_ < kMaxUnstartedFibers) {
    TimerState& timer = awaiting_fiber_.front();
    if (try_spawn(
            RuntimeState::of(*worker_), nullptr, [this, &timer] { run(timer); }, &callback_name_)) {
      awaiting_fiber_.pop_front();
      ++unstarted_fibers_;
    } else {
      retry_is_armed_ = true;
      worker_->arm(*this, now() + kSpawnRetryDelay);
    }
  }
}

void TimerHub::run(TimerState& timer) {
  WakeList chosen;
  lock_.lock();
  --unstarted_fibers_;
  spawn_for_fired();
  if (worker_ != nullptr && timer.pending && timer.due <= now()) call(timer);
  timer.stage = Stage::idle;
  if (worker_ == nullptr) timer.pending = false;
  if (timer.pending) arm(timer);
  if (timer.destroyer != nullptr) timer.destroyer->choose_all(chosen);
  unlock_and_free_if_unused(timer);
}

void TimerHub::call(TimerState& timer) {
  std::shared_ptr<const void> owner = timer.condition ? timer.condition->lock() : nullptr;
  const bool wanted = !timer.condition || owner.use_count() > 0;
  if (!wanted || !timer.recurring) set_pending(timer, false);
  if (!wanted) return;
  timer.stage = Stage::calling;
  timer.caller = &Waiter::current();
  lock_.unlock();
  invoke_callback(timer.callback);
  owner.reset();  // This may destroy the Timer, which still counts as doing so from its callback.
  const TimePoint time = now();
  lock_.lock();
  if (timer.recurring && timer.due <= time) {
    // The next call is at the first multiple of the period that has not passed.
    const auto period = timer.period.nanoseconds();
    timer.due = timer.period.after(time - ((time - timer.due) % period));
  }
}

void TimerHub::shut_down() {
  lock_.lock();
  Worker& worker = *std::exchange(worker_, nullptr);
  worker.timers().disarm(*this);
  if (pending_one_shots_ > 0) RuntimeState::of(worker).registry().release();
  while (!armed_.empty() || !awaiting_fiber_.empty()) {
    TimerState& timer = armed_.empty() ? awaiting_fiber_.front() : armed_.front();
    timer.hook.unlink();
    timer.pending = false;
    // One that the queue is firing stays armed until on_fired.
    if (timer.stage == Stage::fired || worker.timers().disarm(timer)) timer.stage = Stage::idle;
    unlock_and_free_if_unused(timer);  // The runtime's reference keeps the hub.
    lock_.lock();
  }
  lock_.unlock();
}

void TimerHub::abandon() {
  lock_.lock();
  unlock_and_drop_reference();
}

}  // namespace fiberio::detail
