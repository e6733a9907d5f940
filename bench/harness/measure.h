#pragma once

#include <span>

#include "harness/options.h"
#include "harness/report.h"
#include "harness/workload.h"

namespace fiberio::bench {

// Makes the runs that the flags select, prints the JSON or the report, and returns an exit status.
int measure_and_report(std::span<const Workload> workloads, const Options& options,
                       const Report& report = print_report);

}  // namespace fiberio::bench
