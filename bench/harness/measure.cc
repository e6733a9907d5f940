#include "harness/measure.h"

#include <cstdlib>
#include <iostream>

#include <benchmark/benchmark.h>

#include "harness/results.h"
#include "harness/schedule.h"
#include "support/placement.h"

namespace fiberio::bench {

int measure_and_report(std::span<const Workload> workloads, const Options& options,
                       const Report& report) {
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

}  // namespace fiberio::bench
