#pragma once

#include <span>
#include <string>
#include <vector>

#include "harness/workload.h"
#include "program/program.h"

namespace fiberio::bench {

// Everything that the comparison runs, in the order of the report.
std::vector<Workload> plan_comparison(const ProgramOptions& options,
                                      std::span<const std::string> peer_programs);

}  // namespace fiberio::bench
