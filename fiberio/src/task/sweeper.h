#pragma once

// Gives memory back to the kernel once a runtime has stopped needing it.
//
// Time is cut into periods of half a second. A worker on which a fiber has started or finished,
// or has given back a buffer, wakes at the start of the next, and empties its caches. The first
// worker to wake in a period also sweeps, in batches between its fibers:
//
//   Stacks and slabs that no fiber has needed since the last sweep are released.
//
//   A waiting fiber that has lived since the last sweep is nudged if there are resident pages below
//   its stack pointer, which an earlier user of the stack may have dirtied. It trims them itself,
//   finds nothing to end its wait for, and parks again.
//
// The worker goes on waking until two sweeps have followed the emptying: one to mark what was in
// its caches, and one to release it. So memory goes back within two seconds of the load's end, and
// the runtime is then silent.

#include <cstdint>
#include <mutex>
#include <vector>

#include "context/stack_allocator.h"
#include "task/registry.h"
#include "worker/worker.h"

namespace fiberio::detail {

class Sweeper {
 public:
  Sweeper(StackAllocator& stacks, Registry& registry)
      : stacks_(stacks), registry_(registry), ticks_(registry.shards().size()) {}

  // For a worker, between fibers.
  void attend(Worker& worker);

 private:
  // One worker's part.
  struct alignas(64) Tick final : Alarm {
    ~Tick() {
      if (worker != nullptr) worker->timers().disarm(*this);
    }
    // The work is left to attend. The tickle gets the worker there even if the Monitor has fired
    // this.
    bool should_fire() override {
      worker->reactor().tickle();
      return false;
    }
    void fire() override {}

    Worker* worker = nullptr;
    TimePoint due = TimePoint::max();  // That means that it is not armed.
    bool has_caches_to_empty = false;
    bool is_sweeping = false;
    std::int64_t last_sweep_needed = 0;
  };

  // These do a batch of work, and return whether there is more.
  bool sweep(std::int64_t period);
  bool trim_fibers();

  StackAllocator& stacks_;
  Registry& registry_;
  const TimePoint origin_ = now();
  std::vector<Tick> ticks_;

  // The mutex guards the sweep that is under way.
  std::mutex mutex_;
  Relaxed<std::int64_t> sweeps_begun_;  // Others may glance at these two.
  Relaxed<std::int64_t> sweeps_ended_;
  std::int64_t last_period_ = 0;
  StackClass* next_class_ = nullptr;
  std::size_t shards_left_ = 0;
  bool is_at_start_of_shard_ = true;
};

}  // namespace fiberio::detail
