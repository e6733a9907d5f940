#include "task/sweeper.h"

#include <chrono>
#include <utility>

#include "context/sanitizers.h"

namespace fiberio::detail {
namespace {

constexpr std::chrono::milliseconds kSweepPeriod{500};
// One to empty the caches, one to mark what was in them, and one to release it.
constexpr int kPeriodsAfterActivity = 3;

// A fiber is trimmed from its second sweep on. One that is never found waiting is given up on.
constexpr int kSweepsBeforeTrim = 2;
constexpr int kMostSweeps = 8;

}  // namespace

void Sweeper::attend(Worker& worker) {
  if (simulation != nullptr) return;  // Its clock must have nothing but the program's timers.
  Tick& tick = ticks_[worker.index()];
  const bool was_active = worker.take_stack_activity() || !worker.blocks().empty();
  const bool is_due = worker.last_poll() >= tick.due;
  if (was_active) tick.periods_left = kPeriodsAfterActivity + (tick.is_sweeping ? 1 : 0);
  if (!is_due && (tick.periods_left == 0 || tick.due != TimePoint::max())) return;

  const TimePoint time = now();
  const std::int64_t period = (time - origin_) / kSweepPeriod;
  if (is_due) {
    if (!tick.is_sweeping) {
      worker.blocks().empty_out();
      stacks_.empty_caches(worker.index());
    }
    tick.is_sweeping = sweep(period);
    if (!tick.is_sweeping) --tick.periods_left;
  }
  tick.queue = &worker.timers();
  tick.queue->disarm(tick);
  tick.due = tick.is_sweeping ? time : origin_ + ((period + 1) * kSweepPeriod);
  if (tick.periods_left == 0) {
    tick.due = TimePoint::max();
  } else {
    tick.queue->arm(tick, tick.due);
  }
}

// A worker that finds the mutex taken leaves the rest to its holder.
bool Sweeper::sweep(std::int64_t period) {
  const std::unique_lock guard(mutex_, std::try_to_lock);
  if (!guard) return false;
  if (next_class_ == nullptr && shards_left_ == 0) {
    if (period <= last_period_) return false;
    last_period_ = period;
    next_class_ = stacks_.newest();
    shards_left_ = registry_.shards().size();
    for (StackClass* each = next_class_; each != nullptr; each = each->older) {
      each->pool.mark_unneeded();
    }
  }
  for (; next_class_ != nullptr; next_class_ = next_class_->older) {
    if (next_class_->pool.release_marked()) return true;
  }
  for (; shards_left_ > 0; --shards_left_) {
    if (trim_fibers()) return true;
    is_at_start_of_shard_ = true;
  }
  return false;
}

// An older fiber has survived at least as many sweeps, so the walk ends at the first old one.
bool Sweeper::trim_fibers() {
  constexpr int kBatch = 1024;
  constexpr int kCostOfTrim = 32;  // In visits.
  Registry::Shard& shard = registry_.shards()[shards_left_ - 1];
  for (int left = kBatch; left > 0; --left) {
    SpinGuard guard(shard.lock);
    FiberState* fiber = Registry::step(shard, Registry::Walker::sweeper,
                                       std::exchange(is_at_start_of_shard_, false));
    if (fiber == nullptr || fiber->sweeps_survived == kMostSweeps) return false;
    if (++fiber->sweeps_survived < kSweepsBeforeTrim || fiber->is_trimmed) continue;
    if (!fiber->wait_word().nudge()) continue;
    guard.unlock();
    // It is null if the fiber has opened its wait, and not yet left its stack.
    if (Continuation place = fiber->continuation()) {
      fiber->stack.slab->trim(fiber->stack, fcontext_of(place));
      fiber->is_trimmed = true;
    }
    fiber->schedule({.reason = Wakeup::Reason::timer});
    left -= kCostOfTrim;
  }
  return true;
}

}  // namespace fiberio::detail
