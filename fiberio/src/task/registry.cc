#include "task/registry.h"

#include <thread>

namespace fiberio::detail {

bool Registry::is_empty() const {
  if (occupied_.load(std::memory_order_acquire) != 0) return false;
  tsan_acquire(&occupied_);
  return true;
}

void Registry::wake_drainers() {
  WakeList chosen;
  const SpinGuard guard(lock_);
  if (is_empty()) drainers_.choose_all(chosen);
}

Outcome Registry::drain(Interruptible interruptible, TimePoint until) {
  Waiter& caller = Waiter::current();
  SpinGuard guard(lock_);
  if (is_empty()) return Outcome::ok;
  WaitNode wait_node(caller);
  return caller.wait_in(drainers_, wait_node, guard,
                        {.awaited = {"drain a Runtime"}, .until = until}, interruptible);
}

void Registry::end_deferral(int worker) {
  Shard& shard = shards_[worker];
  if (!shard.defers_vacating) return;
  SpinGuard guard(shard.lock);
  shard.defers_vacating = false;
  const bool was_last = detail::is_empty(shard.fibers) && vacate();
  guard.unlock();
  if (was_last) wake_drainers();
}

FiberState* Registry::older_than(Shard& shard, FiberState& fiber) {
  return &fiber == &shard.fibers.front() ? nullptr : &*std::prev(shard.fibers.iterator_to(fiber));
}

FiberState* Registry::step(Shard& shard, Walker walker, bool is_first) {
  FiberState*& cursor = shard.cursors[static_cast<int>(walker)];
  if (is_first) cursor = shard.fibers.empty() ? nullptr : &shard.fibers.back();
  return cursor != nullptr ? std::exchange(cursor, older_than(shard, *cursor)) : nullptr;
}

// The lock is let go at each step, and now and then for long enough that a worker which waits for
// it is sure to get it.
void Registry::for_each(absl::FunctionRef<void(FiberState&)> visit) {
  constexpr int kStepsPerPause = 32;
  const std::lock_guard only_reporter(reporter_mutex_);
  for (Shard& shard : shards_) {
    for (std::size_t steps = 0;; ++steps) {
      if (steps % kStepsPerPause == kStepsPerPause - 1) std::this_thread::yield();
      const SpinGuard guard(shard.lock);
      FiberState* fiber = step(shard, Walker::reporter, steps == 0);
      if (fiber == nullptr) break;
      visit(*fiber);
    }
  }
}

void Registry::cancel_all() {
  for (Shard& shard : shards_) {
    ListenerQueue told;
    const SpinGuard guard(shard.lock);
    shard.is_cancelled = true;
    for (FiberState& fiber : shard.fibers) {
      if (!fiber.is_child) CancelGroup::cancel(fiber, told);
    }
  }
}

void Registry::reopen() {
  for (Shard& shard : shards_) {
    const SpinGuard guard(shard.lock);
    shard.is_cancelled = false;
  }
}

}  // namespace fiberio::detail
