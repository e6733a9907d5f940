#pragma once

#include <map>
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
  // What the pools of a run share.
  struct Shared {
    RuntimeState& runtime;
    Faults& faults;
    const Duration longest_delay;
    std::map<const Waiter*, int> points_of_calls;  // It has each thread that is making a call.
  };

  SimulatedPool(Shared& shared, SimulatedProcess& process) : shared_(shared), process_(process) {}

  void submit(BlockingCall& call, int max_threads) override;
  bool withdraw(BlockingCall& call) override;
  [[nodiscard]] bool owns_calling_thread() const override;

 private:
  void work();

  Shared& shared_;
  SimulatedProcess& process_;
  boost::intrusive::list<BlockingCall> queue_;
  std::vector<const Waiter*> threads_;
};

}  // namespace fiberio::detail
