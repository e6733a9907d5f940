#pragma once

#include <vector>

#include "base/simulation.h"
#include "blocking/thread_pool.h"
#include "runtime/runtime_state.h"
#include "simulation/faults.h"

namespace fiberio::detail {

// A ThreadPool, as one simulated process has it. Its threads are fibers that ignore cancellation.
// A call takes no virtual time itself, but there is a delay before it and another after.
class SimulatedPool final : public PoolStandIn {
 public:
  SimulatedPool(RuntimeState& runtime, SimulatedProcess& process, Faults& faults,
                Duration longest_delay)
      : runtime_(runtime), process_(process), faults_(faults), longest_delay_(longest_delay) {}

  void submit(BlockingCall& call, int max_threads) override;
  bool withdraw(BlockingCall& call) override;
  [[nodiscard]] bool owns_calling_thread() const override;

 private:
  void work();

  RuntimeState& runtime_;
  SimulatedProcess& process_;
  Faults& faults_;
  const Duration longest_delay_;
  boost::intrusive::list<BlockingCall> queue_;
  std::vector<const Waiter*> threads_;
};

}  // namespace fiberio::detail
