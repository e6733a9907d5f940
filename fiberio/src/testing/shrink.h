#pragma once

#include <cstdint>

#include "testing/simulator.h"

namespace fiberio::detail {

// Reruns a failing seed, each time leaving out some of its faults, and returns the run with the
// fewest that fails in the same way. It gives up after a bounded number of runs and steps.
Simulator::Report shrink(std::uint64_t seed, const testing::Options& options, Simulator::Body body,
                         Simulator::Report failed);

}  // namespace fiberio::detail
