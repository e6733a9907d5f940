#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "debug/backtrace.h"

namespace fiberio::detail {

class FiberState;
class Worker;

// What a worker's thread was doing at one moment.
struct Sample {
  // Whether it shows the turn that `running` is in now. The address alone may have been reused.
  [[nodiscard]] bool shows(const FiberState& running) const;

  const Worker* worker = nullptr;
  std::uint64_t switches = 0;
  const FiberState* fiber = nullptr;  // It may have finished since.
  Backtrace backtrace = {};
};

// Samples each worker by interrupting its thread. Those that have not answered within a
// second are left empty. Blocks the calling thread.
std::vector<Sample> sample(std::span<const Worker* const> workers);

}  // namespace fiberio::detail
