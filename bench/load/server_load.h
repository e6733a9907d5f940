#pragma once

#include <optional>

#include "harness/workload.h"
#include "load/open_loop.h"
#include "load/peer_programs.h"

namespace fiberio::bench {

inline constexpr const char* kBusiestShare = "busiest_thread_percent";

// Starts the server, connects job.size times, and sends requests: at the given arrivals, or else as
// fast as they are answered. The figures are kServerCpu, kBusiestShare and any latencies.
Contender under_load(const Program& server, const Job& job,
                     std::optional<Arrivals> arrivals = std::nullopt);

}  // namespace fiberio::bench
