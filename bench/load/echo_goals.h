#pragma once

#include <array>

#include "harness/workload.h"
#include "peers/bare_thread.h"

namespace fiberio::bench {

// A limit on echo's CPU, which ./run bench and ./run compare both show.
struct EchoGoal {
  int connections;
  double factor;
  const char* reference;

  [[nodiscard]] Target target() const { return times(factor, reference); }
};

inline constexpr std::array kEchoGoals = {EchoGoal{100, 1.03, BareThread::kName},
                                          EchoGoal{1000, 1.08, BareThread::kName},
                                          EchoGoal{15'000, 1, "libuv"}};

// The default policy on each back end, the floor and libuv, each as a process of its own.
Workload echo_on_each_backend(const EchoGoal& goal);

}  // namespace fiberio::bench
