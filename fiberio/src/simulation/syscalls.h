#pragma once

#include <fiberio/reactor/detail/libc.h>

#include "simulation/world.h"

namespace fiberio::detail {

// Until the end of the block, the calling thread's `kernel` leads simulated descriptors to the
// World.
class SimulatedKernel {
 public:
  explicit SimulatedKernel(World& world);
  SimulatedKernel(const SimulatedKernel&) = delete;
  SimulatedKernel& operator=(const SimulatedKernel&) = delete;
  ~SimulatedKernel();
};

// Gives a result as libc does: as its value, or as -1 with errno set.
ssize_t as_from_libc(IoResult result);

}  // namespace fiberio::detail
