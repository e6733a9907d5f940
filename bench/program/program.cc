#include "program/program.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <exception>
#include <string_view>

#include <absl/flags/flag.h>
#include <absl/strings/str_cat.h>

#include "harness/measure.h"
#include "program/fresh_process.h"
#include "support/require.h"

ABSL_FLAG(bool, breadth_first, false, "also run the Skynets that take gigabytes");
ABSL_FLAG(std::string, child, "", "internal: the run that a parent process asks this one for");
ABSL_FLAG(int, parked, 20'000, "fibers in the memory row");

namespace fiberio::bench {
namespace {

ProgramOptions parse_program_options(int argc, char** argv, const std::string& usage) {
  // The name of an abseil flag cannot have a dash.
  for (int i = 1; i < argc; ++i) {
    const std::string_view word = argv[i];
    if (word == "--breadth-first") std::replace(argv[i] + 2, argv[i] + word.size(), '-', '_');
  }
  ProgramOptions options = {parse_options(argc, argv, usage), absl::GetFlag(FLAGS_parked),
                            absl::GetFlag(FLAGS_breadth_first)};
  require(options.parked >= 1, absl::StrCat("--parked must be at least 1, not ", options.parked));
  return options;
}

// Replaces each run that needs a fresh process with one that starts such a process.
void isolate(std::vector<Workload>& workloads, const Options& options) {
  for (Workload& workload : workloads) {
    if (workload.runs == Runs::in_this_process) continue;
    for (Contender& contender : workload.contenders) {
      contender.measure = [&options, run = run_name(workload, contender)](std::int64_t) {
        return measure_in_fresh_process(run, options.command_line);
      };
    }
  }
}

}  // namespace

int run_program(int argc, char** argv, const std::string& usage,
                std::vector<Workload> (*make_workloads)(const ProgramOptions&),
                const Report& report) {
  try {
    const ProgramOptions options = parse_program_options(argc, argv, usage);
    std::vector<Workload> workloads = make_workloads(options);
    if (const std::string run = absl::GetFlag(FLAGS_child); !run.empty()) {
      measure_for_parent(workloads, run);
      return EXIT_SUCCESS;
    }
    isolate(workloads, options);
    return measure_and_report(workloads, options, report);
  } catch (const std::exception& error) {
    fail(error.what());
  }
}

}  // namespace fiberio::bench
