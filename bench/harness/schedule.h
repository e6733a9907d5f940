#pragma once

#include <span>

#include "harness/options.h"
#include "harness/results.h"
#include "harness/workload.h"

namespace fiberio::bench {

// Has Google Benchmark make the runs that its filter selects. False if it selects none.
//
// A workload goes in rounds, each running every contender once, so the runs that a ratio compares
// are neighbours in time. The library's own repetitions are either back to back or shuffled over
// all workloads, so each round is registered as a benchmark of its own.
bool run_rounds(std::span<const Workload> workloads, const Options& options, Results& results);

}  // namespace fiberio::bench
