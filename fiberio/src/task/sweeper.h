#pragma once

// Gives memory back to the kernel once a runtime has stopped needing it.
//
// Time is cut into periods of half a second. A worker on which a fiber has started or finished
// wakes at the start of each of the next three, and empties its caches. The first worker to do so
// in a period also sweeps, in batches between its fibers:
//
//   Stacks and slabs that no fiber has needed for a whole period are released.
//
//   A fiber that has lived through a whole period has the pages below its stack pointer released,
//   once. They may have been dirtied by whoever had the stack before.
//
// So memory goes back within two seconds of the load's end, and the runtime is then silent.
//
// Only a waiting fiber is trimmed, and it must not run meanwhile. The sweeper nudges its WaitWord,
// which takes the sole right to schedule it, and schedules it afterwards. The fiber finds nothing
// to end its wait for, and parks again.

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
  // One worker's part. The alarm only ends the worker's sleep.
  struct alignas(64) Tick final : Alarm {
    ~Tick() {
      if (queue != nullptr) queue->disarm(*this);
    }
    bool should_fire() override { return false; }
    void fire() override {}

    TimerQueue* queue = nullptr;
    TimePoint due = TimePoint::max();
    int periods_left = 0;
    bool is_sweeping = false;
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
  std::int64_t last_period_ = 0;
  StackClass* next_class_ = nullptr;
  std::size_t shards_left_ = 0;
  bool is_at_start_of_shard_ = true;
};

}  // namespace fiberio::detail
