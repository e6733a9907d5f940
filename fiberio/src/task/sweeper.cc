#include "task/sweeper.h"

#include <chrono>
#include <utility>

#include "context/trim.h"

namespace fiberio::detail {
namespace {

constexpr std::chrono::milliseconds kSweepPeriod{500};

// A fiber is trimmed from its second sweep on. One that is never found waiting is given up on.
constexpr int kSweepsBeforeTrim = 2;
constexpr int kMostSweeps = 8;

}  // namespace

void Sweeper::attend(Worker& worker) {
  if (simulation != nullptr) return;  // Its clock must have nothing but the program's timers.
  Tick& tick = ticks_[worker.index()];
  tick.has_caches_to_empty |=
      worker.take_stack_activity() || !worker.blocks().empty() || !worker.buffers().empty();
  const bool is_due = worker.last_poll() >= tick.due;
  const bool needs_arming = tick.has_caches_to_empty && tick.due == TimePoint::max();
  if (!is_due && !needs_arming) return;

  const TimePoint time = now();
  const std::int64_t period = (time - origin_) / kSweepPeriod;
  if (is_due && !tick.is_sweeping && std::exchange(tick.has_caches_to_empty, false)) {
    worker.blocks().empty_out();
    worker.buffers().empty_out();
    stacks_.empty_caches(worker.index());
    tick.last_sweep_needed = sweeps_begun_ + 2;
  }
  tick.is_sweeping = is_due && sweep(period);

  worker.timers().disarm(tick);
  tick.worker = &worker;
  tick.due = TimePoint::max();
  if (tick.is_sweeping || tick.has_caches_to_empty || sweeps_ended_ < tick.last_sweep_needed) {
    tick.due = tick.is_sweeping ? time : origin_ + ((period + 1) * kSweepPeriod);
    worker.timers().arm(tick, tick.due);
  }
}

// A worker that finds the mutex taken leaves the rest to its holder.
bool Sweeper::sweep(std::int64_t period) {
  const std::unique_lock guard(mutex_, std::try_to_lock);
  if (!guard) return false;
  if (sweeps_ended_ == sweeps_begun_) {
    if (period <= last_period_) return false;
    last_period_ = period;
    sweeps_begun_ += 1;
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
  sweeps_ended_ += 1;
  return false;
}

// An older fiber has survived at least as many sweeps, so the walk ends at the first old one.
bool Sweeper::trim_fibers() {
  constexpr int kBatch = 1024;
  constexpr int kCostOfLook = 32;  // In visits.
  Registry::Shard& shard = registry_.shards()[shards_left_ - 1];
  for (int left = kBatch; left > 0; --left) {
    SpinGuard guard(shard.lock);
    FiberState* fiber = Registry::step(shard, Registry::Walker::sweeper,
                                       std::exchange(is_at_start_of_shard_, false));
    if (fiber == nullptr || fiber->sweeps_survived == kMostSweeps) return false;
    if (++fiber->sweeps_survived < kSweepsBeforeTrim || fiber->is_trimmed) continue;
    const void* place = fiber->continuation();
    if (place == nullptr) continue;
    left -= kCostOfLook;
    fiber->is_trimmed = !is_worth_trimming(fiber->stack, place);
    if (fiber->is_trimmed) continue;
    fiber->should_trim = true;
    if (!fiber->wait_word().nudge()) continue;
    fiber->is_trimmed = true;
    guard.unlock();
    fiber->schedule({.reason = Wakeup::Reason::timer});
  }
  return true;
}

}  // namespace fiberio::detail
