#pragma once

#include <functional>
#include <vector>

#include <fiberio/schedulers/policy.h>
#include <fiberio/schedulers/shared_queue.h>

namespace fiberio {

// How many fibers one call of Policy::relieve moves. When the kernel keeps stopping workers, all
// seem stuck, and large batches would leave them no time for anything but passing fibers round.
inline constexpr int kLargestRelief = 8;

// A queue per worker, from which idle workers steal. An idle worker's own queue is left alone: it
// has been woken for it, and taking its fibers would undo their placement.
class StealingQueues {
 public:
  StealingQueues() = default;
  // `owners` has an element for each worker, and must outlive this. `queue_of` finds its queue.
  template <class Owner, class QueueOf = std::identity>
  StealingQueues(Workers workers, std::vector<Owner>& owners, QueueOf queue_of = {})
      : workers_(workers) {
    queues_.reserve(owners.size());
    for (Owner& owner : owners) queues_.push_back(&queue_of(owner));
  }

  SharedQueue& operator[](int worker) { return *queues_[worker]; }

  // Calls approach(victim) before each try.
  template <class Approach>
  Runnable* steal(int thief, Approach approach) {
    for (int step = 1; step < workers_.count(); ++step) {
      const int victim = (thief + step) % workers_.count();
      if (!can_be_robbed(victim)) continue;
      approach(victim);
      if (Runnable* fiber = queues_[thief]->steal_from(*queues_[victim])) return fiber;
    }
    return nullptr;
  }

  void relieve(int stuck, int worker);
  [[nodiscard]] bool has_spare_work() const;

  // Started fibers plus queued ones.
  [[nodiscard]] int load(int worker) const;
  [[nodiscard]] int least_loaded() const;  // Not one that is absent or stuck, if there is another.

 private:
  [[nodiscard]] bool can_be_robbed(int worker) const;

  Workers workers_;
  std::vector<SharedQueue*> queues_;
};

}  // namespace fiberio
