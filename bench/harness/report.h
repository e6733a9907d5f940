#pragma once

#include <functional>
#include <ostream>
#include <span>

#include "harness/options.h"
#include "harness/results.h"
#include "harness/workload.h"

namespace fiberio::bench {

using Report = std::function<void(std::span<const Workload>, const Results&, const Options&)>;

// Prints the figures, the targets and any failures, leaving out whatever did not run. The tables
// fit 100 columns.
void print_report(std::span<const Workload> workloads, const Results& results,
                  const Options& options);

// The lines before and after a report's tables.
void print_conditions(std::ostream& out);
void print_failures(const Results& results, std::ostream& out);

}  // namespace fiberio::bench
