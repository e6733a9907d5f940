#pragma once

#include <vector>

#include "harness/options.h"
#include "harness/workload.h"

namespace fiberio::bench {

// Everything that the comparison runs, in the order of the report.
std::vector<Workload> plan_comparison(const Options& options);

}  // namespace fiberio::bench
