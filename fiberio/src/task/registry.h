#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <span>
#include <vector>

#include <absl/functional/function_ref.h>

#include "task/fiber_state.h"
#include "wait/cancel_group.h"

namespace fiberio::detail {

// The unfinished fibers of one runtime, for drain, shutdown and reports.
//
// A fiber is listed in its spawner's shard, so workers seldom share a cache line. `occupied_`
// counts the shards that are not empty, and holds. A fiber adds its children before it is removed,
// so the count reaches zero only when nothing is left. A worker that empties its own shard defers
// the decrement until it is back in its loop, or every short fiber could write the count twice;
// meanwhile it is running some fiber, so no drainer is kept waiting. Each decrement releases and a
// drainer acquires, so that it sees all that the fibers did.
class Registry {
 public:
  // Those who go through the lists. Each has a cursor of its own, and one thread at a time.
  enum class Walker : std::uint8_t { reporter, sweeper };

  struct alignas(64) Shard {
    SpinLock lock;  // It comes before any fiber's own.
    bool is_cancelled ABSL_GUARDED_BY(lock) = false;
    Relaxed<bool> defers_vacating;  // Only its worker writes this, under the lock.
    std::array<FiberState*, 2> cursors ABSL_GUARDED_BY(lock) = {};  // What each will visit next.
    boost::intrusive::list<FiberState, boost::intrusive::base_hook<RegistryHook>,
                           boost::intrusive::constant_time_size<false>>
        fibers ABSL_GUARDED_BY(lock);  // The newest is last.
  };

  explicit Registry(int shards) : shards_(shards) {}

  std::span<Shard> shards() { return shards_; }

  void add(FiberState& fiber, int shard_index) {
    Shard& shard = shards_[shard_index];
    fiber.shard = static_cast<std::int16_t>(shard_index);
    const SpinGuard guard(shard.lock);
    if (detail::is_empty(shard.fibers) && !shard.defers_vacating) hold();
    shard.fibers.push_back(fiber);
    if (shard.is_cancelled && !fiber.is_child) [[unlikely]] {
      CancelGroup::cancel(fiber);
    }
  }

  // True if it was the last; then call wake_drainers.
  [[nodiscard]] bool remove(Shard& shard, FiberState& fiber)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(shard.lock) {
    for (FiberState*& cursor : shard.cursors) {
      if (cursor == &fiber) [[unlikely]] {
        cursor = older_than(shard, fiber);
      }
    }
    shard.fibers.erase(shard.fibers.iterator_to(fiber));
    if (!detail::is_empty(shard.fibers)) return false;
    if (fiber.worker() == fiber.shard) shard.defers_vacating = true;
    return !shard.defers_vacating && vacate();
  }
  // For a worker, each time that it is back in its loop.
  void end_deferral(int worker);
  void wake_drainers();

  // For a pending callback that counts as a fiber would.
  void hold() { occupied_.fetch_add(1, std::memory_order_relaxed); }
  void release() {
    if (vacate()) wake_drainers();
  }

  Outcome drain(Interruptible interruptible, TimePoint until = TimePoint::max());

  // One step of a walk through a shard, from the newest back, so that spawning cannot keep it
  // going. The lock keeps the fiber from finishing. Null at the end.
  static FiberState* step(Shard& shard, Walker walker, bool is_first)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(shard.lock);
  // Any thread. Visits each fiber that is there throughout, and perhaps others. `visit` has the
  // shard's lock, and may take the fiber's.
  void for_each(absl::FunctionRef<void(FiberState&)> visit);

  // Cancels every fiber, now and from now on. A scope's children hear of it through their owner,
  // unless a Shield is in the way.
  void cancel_all();
  // Stops cancelling new fibers.
  void reopen();

 private:
  static FiberState* older_than(Shard& shard, FiberState& fiber)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(shard.lock);
  bool vacate() {
    tsan_release(&occupied_);
    return occupied_.fetch_sub(1, std::memory_order_release) == 1;
  }
  [[nodiscard]] bool is_empty() const;

  std::vector<Shard> shards_;
  alignas(64) std::atomic<int> occupied_ = 0;
  SpinLock lock_;
  WaitList drainers_ ABSL_GUARDED_BY(lock_);
  std::mutex reporter_mutex_;
};

}  // namespace fiberio::detail
