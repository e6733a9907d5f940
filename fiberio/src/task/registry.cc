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

// From the newest back, so that spawning cannot keep it going. The lock is let go at each step, and
// now and then for long enough that a worker which waits for it is sure to get it.
void Registry::for_each(absl::FunctionRef<void(FiberState&)> visit) {
  constexpr int kStepsPerPause = 32;
  const std::lock_guard only_walker(walker_mutex_);
  for (Shard& shard : shards_) {
    for (std::size_t step = 0;; ++step) {
      if (step % kStepsPerPause == kStepsPerPause - 1) std::this_thread::yield();
      const SpinGuard guard(shard.lock);
      if (step == 0) shard.cursor = shard.fibers.empty() ? nullptr : &shard.fibers.back();
      FiberState* fiber = shard.cursor;
      if (fiber == nullptr) break;
      shard.step_back();
      visit(*fiber);
    }
  }
}

void Registry::cancel_all() {
  for (Shard& shard : shards_) {
    const SpinGuard guard(shard.lock);
    shard.cancelled = true;
    for (FiberState& fiber : shard.fibers) {
      if (!fiber.is_child()) fiber.cancel();
    }
  }
}

}  // namespace fiberio::detail
