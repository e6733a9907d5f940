#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include <absl/functional/function_ref.h>

#include "task/fiber_state.h"

namespace fiberio::detail {

// The unfinished fibers of one runtime, for drain and shutdown.
//
// A fiber is listed in its spawner's shard, so workers seldom share a cache line. `occupied_`
// counts the shards that are not empty, and holds. A fiber adds its children before it is removed,
// so the count reaches zero only when nothing is left. A shard that its own worker has emptied
// lingers in the count until that worker is back in its loop, or every short fiber could write the
// count twice; meanwhile the worker is running some fiber, so no drainer is kept waiting. Each
// decrement releases and a drainer acquires, so that it sees all that the fibers did.
class Registry {
 public:
  explicit Registry(int shards) : shards_(shards) {}

  void add(FiberState& fiber, int shard_index) {
    Shard& shard = shards_[shard_index];
    fiber.shard_ = static_cast<std::int16_t>(shard_index);
    const SpinGuard guard(shard.lock);
    if (detail::is_empty(shard.fibers) && !shard.lingers) hold();
    shard.fibers.push_back(fiber);
    if (shard.cancelled && !fiber.is_child()) fiber.cancel();
  }

  // Comes before the fiber's own lock.
  SpinLock& lock_for(const FiberState& fiber) { return shards_[fiber.shard_].lock; }

  // Needs that lock. True if it was the last; then call wake_drainers.
  [[nodiscard]] bool remove(FiberState& fiber, int worker) {
    Shard& shard = shards_[fiber.shard_];
    if (shard.cursor == &fiber) [[unlikely]] {
      shard.step_back();
    }
    shard.fibers.erase(shard.fibers.iterator_to(fiber));
    if (!detail::is_empty(shard.fibers)) return false;
    if (worker == fiber.shard_) shard.lingers = true;
    return !shard.lingers && vacate();
  }
  // For a worker, each time that it is back in its loop.
  void end_lingering(int worker) {
    Shard& shard = shards_[worker];
    if (!shard.lingers) return;
    SpinGuard guard(shard.lock);
    shard.lingers = false;
    const bool was_last = detail::is_empty(shard.fibers) && vacate();
    guard.unlock();
    if (was_last) wake_drainers();
  }
  void wake_drainers();

  // For a pending callback that counts as a fiber would.
  void hold() { occupied_.fetch_add(1, std::memory_order_relaxed); }
  void release() {
    if (vacate()) wake_drainers();
  }

  Outcome drain(Interruptible interruptible, TimePoint until = TimePoint::max());

  // Any thread. Visits each fiber that is there throughout, and perhaps others. `visit` has the
  // shard's lock, which keeps the fiber from finishing, and may take the fiber's.
  void for_each(absl::FunctionRef<void(FiberState&)> visit);

  // Cancels every fiber, now and from now on. A scope's children hear of it through their owner,
  // unless a Shield is in the way.
  void cancel_all();
  // Stops cancelling new fibers. Only while nobody is spawning.
  void reopen() {
    for (Shard& shard : shards_) shard.cancelled = false;
  }

 private:
  friend class DebuggerMap;

  struct alignas(64) Shard {
    void step_back() {
      cursor = cursor == &fibers.front() ? nullptr : &*std::prev(fibers.iterator_to(*cursor));
    }

    SpinLock lock;
    bool cancelled = false;
    bool lingers = false;          // Only its worker writes this, and so may read it unlocked.
    FiberState* cursor = nullptr;  // The next that for_each will visit.
    boost::intrusive::list<FiberState, boost::intrusive::base_hook<RegistryHook>,
                           boost::intrusive::constant_time_size<false>>
        fibers;
  };

  bool vacate() {
    tsan_release(&occupied_);
    return occupied_.fetch_sub(1, std::memory_order_release) == 1;
  }
  [[nodiscard]] bool is_empty() const;

  std::vector<Shard> shards_;
  alignas(64) std::atomic<int> occupied_ = 0;
  SpinLock lock_;
  WaitList drainers_;
  std::mutex walker_mutex_;
};

}  // namespace fiberio::detail
