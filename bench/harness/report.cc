#include "harness/report.h"

#include <algorithm>
#include <iostream>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "harness/grid.h"
#include "harness/options.h"
#include "harness/summary.h"
#include "support/placement.h"

namespace fiberio::bench {
namespace {

std::vector<std::string> contenders_that_ran(std::span<const Workload> workloads,
                                             const Results& results) {
  std::vector<std::string> names;
  for (const Workload& workload : workloads) {
    for (const Contender& contender : workload.contenders) {
      const bool ran = results.median(workload, workload.rows.front(), contender.name).has_value();
      if (ran && std::ranges::count(names, contender.name) == 0) names.push_back(contender.name);
    }
  }
  return names;
}

Grid figures_grid(std::span<const Workload> workloads, const Results& results) {
  const std::vector<std::string> contenders = contenders_that_ran(workloads, results);
  Grid grid = {{"Work", "Unit"}};
  grid.front().insert(grid.front().end(), contenders.begin(), contenders.end());
  for (const Workload& workload : workloads) {
    for (const Row& row : workload.rows) {
      std::vector<std::string> line = {row.label, row.unit};
      bool ran = false;
      for (const std::string& contender : contenders) {
        const std::optional<double> value = results.median(workload, row, contender);
        line.push_back(format_figure(value));
        ran = ran || value.has_value();
      }
      if (ran) grid.push_back(std::move(line));
    }
  }
  return grid;
}

Grid targets_grid(std::span<const Line> lines) {
  Grid grid = {{"Target", "Policy", "At most", "Measured", "Result"}};
  for (const Verdict& verdict : judge(lines)) {
    grid.push_back({verdict.line->row.label, verdict.entry->contender, verdict.limit(),
                    format_figure(verdict.measured), verdict.result()});
  }
  return grid;
}

}  // namespace

void print_conditions(std::ostream& out) {
  out << "Medians of interleaved rounds; one worker on " << name_of(chosen_backend())
      << " unless noted. Lower is better.\n";
  if (has_one_cpu()) out << kOneCpuNote << '\n';
  if (const absl::Status ring = check_backend(Backend::io_uring); !ring.ok()) {
    out << "There are no rows for io_uring: " << ring.message() << '\n';
  }
}

void print_failures(const Results& results, std::ostream& out) {
  if (!results.failures().empty()) out << '\n';
  for (const std::string& failure : results.failures()) out << "FAILED " << failure << '\n';
}

void print_report(std::span<const Workload> workloads, const Results& results,
                  const Options& options) {
  if (options.format != Format::table) return;
  print_conditions(std::cout);
  print_grid(figures_grid(workloads, results), 2, std::cout);
  print_grid(targets_grid(summarize(workloads, results)), 3, std::cout);
  print_failures(results, std::cout);
}

}  // namespace fiberio::bench
