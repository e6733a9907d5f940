#pragma once

// What the project's own benchmark programs add to the installed harness: a few flags, and runs in
// fresh processes.

#include <string>
#include <vector>

#include "harness/options.h"
#include "harness/report.h"
#include "harness/workload.h"

namespace fiberio::bench {

struct ProgramOptions : Options {
  int parked = 0;
  bool breadth_first = false;
};

// The main function of a benchmark program: reads the flags, makes the runs and prints the report.
// --help starts with `usage`.
int run_program(int argc, char** argv, const std::string& usage,
                std::vector<Workload> (*make_workloads)(const ProgramOptions&),
                const Report& report = print_report);

}  // namespace fiberio::bench
