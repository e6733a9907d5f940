#include "testing/scheduler.h"

#include <algorithm>
#include <utility>

#include <fiberio/runtime/this_fiber.h>

#include "worker/worker.h"

namespace fiberio::detail {
namespace {

// Not zero, so that a test can name times in the past.
constexpr TimePoint kDawn{std::chrono::hours(1000)};

// Fibers that only yield may be waiting for a sleeper, or for the clock itself. After this many
// turns, each further one lets time pass: twice as much as the last, up to the next deadline.
constexpr std::int64_t kFreeSpins = 10'000;
constexpr std::chrono::nanoseconds kFirstLeap = std::chrono::microseconds(1);
constexpr std::chrono::nanoseconds kLongestLeap = std::chrono::minutes(1);

}  // namespace

void SeededScheduler::begin_run(Worker& worker, std::uint64_t seed) {
  worker_ = &worker;
  chooser_.emplace(seed);
  spins_ = 0;
  leap_ = kFirstLeap;
  owner_.time = kDawn;
  worker.timers().rewind();
}

void SeededScheduler::drive() {
  stopped_ = false;
  worker_->run_until_recalled();
  worker_->forget_recall();
}

void SeededScheduler::preempt() {
  preempting_ = true;
  this_fiber::yield();
}

int SeededScheduler::enqueue(Runnable& fiber, Wakeup wakeup) {
  if (simulation != &owner_) [[unlikely]] {
    const std::lock_guard guard(strays_mutex_);
    strays_.push_back(&fiber);
    saw_other_thread_ = true;
    return 0;
  }
  if (std::exchange(preempting_, false)) wakeup.reason = Wakeup::Reason::notify;
  if (!fiber.started() && static_cast<Wakeable&>(fiber).pin() != kNoWorker) {
    unstarted_pinned_.push_back(&fiber);
    if (unstarted_pinned_.size() > 1) return 0;
  }
  return chooser_->enqueue(fiber, wakeup);
}

Runnable* SeededScheduler::dequeue(int worker) {
  owner_.held = false;
  if (stopped_) return nullptr;
  if (saw_other_thread_) take_strays();
  if (steps_left_ > 0) pass_time();
  if (steps_left_ == 0 || chooser_->is_empty()) {
    stopped_ = true;
    worker_->recall();
    return nullptr;
  }
  --steps_left_;
  Runnable* fiber = chooser_->dequeue(worker);
  if (!unstarted_pinned_.empty() && unstarted_pinned_.front() == fiber) {
    unstarted_pinned_.pop_front();
    if (!unstarted_pinned_.empty()) chooser_->enqueue(*unstarted_pinned_.front(), {});
  }
  if (fiber != held_back_) return fiber;
  held_back_is_ready_ = true;
  return dequeue(worker);
}

void SeededScheduler::let_go() {
  Runnable* fiber = std::exchange(held_back_, nullptr);
  if (std::exchange(held_back_is_ready_, false)) chooser_->enqueue(*fiber, {});
}

void SeededScheduler::take_strays() {
  const std::lock_guard guard(strays_mutex_);
  for (Runnable* fiber : strays_) chooser_->enqueue(*fiber, {});
  strays_.clear();
}

void SeededScheduler::pass_time() {
  TimerQueue& timers = worker_->timers();
  timers.fire_due(owner_.time);
  if (chooser_->is_empty()) {
    spins_ = 0;
    leap_ = kFirstLeap;
    while (chooser_->is_empty() && timers.next() != TimePoint::max()) move_clock(timers.next());
  } else if (chooser_->has_only_yielders() && ++spins_ > kFreeSpins) {
    const TimePoint landing = std::min(Duration(leap_).after(owner_.time), timers.next());
    leap_ = std::min(leap_ * 2, kLongestLeap);
    if (landing != TimePoint::max()) move_clock(landing);
  }
}

void SeededScheduler::move_clock(TimePoint time) {
  owner_.time = time;
  worker_->timers().fire_due(time);
}

}  // namespace fiberio::detail
