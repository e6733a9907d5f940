#include "stealing_queues.h"

#include <limits>

namespace fiberio {

bool StealingQueues::can_be_robbed(int worker) const {
  return !queues_[worker]->empty() && !workers_.is_idle(worker);
}

void StealingQueues::relieve(int stuck, int worker) {
  for (int left = kLargestRelief; left > 0; --left) {
    Runnable* fiber = queues_[stuck]->pop();
    if (fiber == nullptr) return;
    queues_[worker]->push(*fiber);
  }
}

bool StealingQueues::has_spare_work() const {
  for (int worker = 0; worker < workers_.count(); ++worker) {
    if (can_be_robbed(worker)) return true;
  }
  return false;
}

int StealingQueues::load(int worker) const {
  return workers_.started_fibers(worker) + static_cast<int>(queues_[worker]->size());
}

int StealingQueues::least_loaded() const {
  int best = 0;
  int best_load = std::numeric_limits<int>::max();
  for (int worker = 0; worker < workers_.count() && best_load > 0; ++worker) {
    constexpr int kUnavailable = 1 << 29;
    const int candidate = load(worker) + (workers_.is_stuck(worker) ? kUnavailable : 0) +
                          (workers_.is_absent(worker) ? 2 * kUnavailable : 0);
    if (candidate < best_load) {
      best = worker;
      best_load = candidate;
    }
  }
  return best;
}

}  // namespace fiberio
