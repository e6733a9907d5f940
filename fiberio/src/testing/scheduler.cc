#include "testing/scheduler.h"

#include <algorithm>
#include <utility>

#include <fiberio/runtime/this_fiber.h>

#include "testing/thread_wait_alarm.h"
#include "worker/worker.h"

namespace fiberio::detail {
namespace {

// Fibers that only yield may be waiting for a sleeper, or for the clock itself. After this many
// turns, each further one lets time pass: twice as much as the last, up to the next deadline.
constexpr std::int64_t kFreeSpins = 10'000;
constexpr std::chrono::nanoseconds kFirstClockStep = std::chrono::microseconds(1);
constexpr std::chrono::nanoseconds kLongestClockStep = std::chrono::minutes(1);

}  // namespace

void SeededScheduler::begin_run(Worker& worker, World& world, std::uint64_t seed) {
  worker_ = &worker;
  world_ = &world;
  hurried_at_ = -1;
  chooser_.emplace(seed);
  spins_ = 0;
  clock_step_ = kFirstClockStep;
  worker.timers().rewind();
  ThreadWaitAlarm::note_progress();
}

void SeededScheduler::drive() {
  for (;;) {
    stopped_ = false;
    worker_->run_until_recalled();
    worker_->forget_recall();
    if (!std::exchange(should_hurry_unwinding_, false)) return;
    hurried_at_ = steps_left_;
    holds_clock_ = world_->hurry_unwinding();
  }
}

void SeededScheduler::preempt() {
  preempting_ = true;
  this_fiber::yield();
}

int SeededScheduler::enqueue(Runnable& fiber, Wakeup wakeup) {
  if (simulation != &owner_) [[unlikely]] {
    const std::lock_guard guard(foreign_wakeups_mutex_);
    foreign_wakeups_.push_back(&fiber);
    saw_other_thread_ = true;
    return 0;
  }
  const bool was_preempted = std::exchange(preempting_, false);
  if (!fiber.started()) world_->note_new_fiber(static_cast<FiberState&>(fiber));
  if (!fiber.started() && fiber.pin() != kNoWorker) {
    unstarted_pinned_.push_back(&fiber);
    if (unstarted_pinned_.size() > 1) return 0;
  }
  chooser_->enqueue(fiber, wakeup.reason == Wakeup::Reason::yield && !was_preempted);
  return 0;
}

Runnable* SeededScheduler::dequeue(int worker) {
  owner_.held = false;
  worker_->date_turn(owner_.time);
  if (stopped_) return nullptr;
  if (saw_other_thread_) take_foreign_wakeups();
  if (steps_left_ > 0) pass_time();
  if (steps_left_ == 0 || should_hurry_unwinding_ || chooser_->is_empty()) {
    stopped_ = true;
    worker_->recall();
    return nullptr;
  }
  --steps_left_;
  Runnable* fiber = chooser_->dequeue();
  if (!unstarted_pinned_.empty() && unstarted_pinned_.front() == fiber) {
    unstarted_pinned_.pop_front();
    if (!unstarted_pinned_.empty()) chooser_->enqueue(*unstarted_pinned_.front());
  }
  if (fiber != held_back_) return fiber;
  held_back_is_ready_ = true;
  return dequeue(worker);
}

void SeededScheduler::stop_holding_back() {
  Runnable* fiber = std::exchange(held_back_, nullptr);
  if (std::exchange(held_back_is_ready_, false)) chooser_->enqueue(*fiber);
}

void SeededScheduler::take_foreign_wakeups() {
  const std::lock_guard guard(foreign_wakeups_mutex_);
  for (Runnable* fiber : foreign_wakeups_) chooser_->enqueue(*fiber);
  foreign_wakeups_.clear();
}

void SeededScheduler::pass_time() {
  move_clock(owner_.time);
  const bool is_idle = chooser_->is_empty();
  if (!is_idle && (!chooser_->has_only_yielders() || ++spins_ <= kFreeSpins)) return;
  should_hurry_unwinding_ = world_->is_unwinding() && hurried_at_ != steps_left_;
  if (should_hurry_unwinding_) return;
  if (is_idle) {
    spins_ = 0;
    clock_step_ = kFirstClockStep;
    while (chooser_->is_empty() && next_event() != TimePoint::max()) move_clock(next_event());
  } else if (!holds_clock_ || hurried_at_ != steps_left_) {
    const TimePoint next_time = std::min(Duration(clock_step_).after(owner_.time), next_event());
    clock_step_ = std::min(clock_step_ * 2, kLongestClockStep);
    if (next_time != TimePoint::max()) move_clock(next_time);
  }
}

TimePoint SeededScheduler::next_event() const {
  return std::min(worker_->timers().next(), world_->network.next_event());
}

// Packets come first, as descriptors do in a real worker's poll.
void SeededScheduler::move_clock(TimePoint time) {
  // A step short of the next event was forced by a fiber that spins, and is no progress.
  if (std::exchange(owner_.time, time) != time && time == next_event())
    ThreadWaitAlarm::note_progress();
  world_->network.deliver_due();
  worker_->timers().fire_due(time);
}

}  // namespace fiberio::detail
