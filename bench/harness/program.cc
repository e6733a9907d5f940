#include "harness/program.h"

#include <cstdlib>
#include <exception>
#include <iostream>

#include <benchmark/benchmark.h>

#include "harness/fresh_process.h"
#include "harness/report.h"
#include "harness/results.h"
#include "harness/schedule.h"
#include "support/placement.h"
#include "support/require.h"

namespace fiberio::bench {
namespace {

int run(const std::vector<Workload>& workloads, const Options& options,
        decltype(&print_report) report) {
  if (!options.child.empty()) {
    measure_for_parent(workloads, options.child);
    return EXIT_SUCCESS;
  }

  benchmark::AddCustomContext("backend", name_of(chosen_backend()));
  if (has_one_cpu()) {
    std::cerr << kOneCpuNote << '\n';
    benchmark::AddCustomContext("note", kOneCpuNote);
  }
  Results results;
  if (!run_rounds(workloads, options, results)) return EXIT_FAILURE;
  if (options.format == Format::json) std::cout << results.json();
  if (!results.empty()) report(workloads, results, options);
  return results.failures().empty() ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace

int run_program(int argc, char** argv, std::vector<Workload> (*make_workloads)(const Options&),
                decltype(&print_report) report) {
  try {
    const Options options = parse_options(argc, argv);
    return run(make_workloads(options), options, report);
  } catch (const std::exception& error) {
    fail(error.what());
  }
}

}  // namespace fiberio::bench
