#pragma once

// The benchmarks of switching and waking, which ./run bench and fiberio::bench::run share. Each
// measures the built-in policies, then those in `own`, then its floor if it has one.

#include <cstdint>
#include <span>
#include <vector>

#include <fiberio/bench.h>

#include "harness/workload.h"

namespace fiberio::bench {

enum class Arithmetic : std::uint8_t { none, floating_point };

Workload yield_among(int fibers, Arithmetic arithmetic, std::span<const NamedPolicy> own = {});
Workload round_trip(std::span<const NamedPolicy> own = {});
Workload wakeup_from_thread(std::span<const NamedPolicy> own = {});
Workload wakeup_by_descriptor(std::span<const NamedPolicy> own = {});
Workload wakeup_by_timer(std::span<const NamedPolicy> own = {});

inline std::vector<Workload> latency_workloads(std::span<const NamedPolicy> own = {}) {
  return {yield_among(2, Arithmetic::none, own),
          yield_among(1000, Arithmetic::none, own),
          round_trip(own),
          wakeup_from_thread(own),
          wakeup_by_descriptor(own),
          wakeup_by_timer(own)};
}

}  // namespace fiberio::bench
