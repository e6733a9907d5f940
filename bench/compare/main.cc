#include <filesystem>
#include <fstream>
#include <iostream>
#include <span>
#include <stdexcept>
#include <string_view>
#include <vector>

#include <absl/functional/function_ref.h>

#include "compare/output.h"
#include "compare/own_servers.h"
#include "compare/plan.h"
#include "harness/program.h"
#include "harness/report.h"
#include "harness/summary.h"

namespace fiberio::bench {
namespace {

void save(const std::filesystem::path& path, absl::FunctionRef<void(std::ostream&)> print) {
  std::ofstream file(path);
  print(file);
  if (!file.flush()) throw std::runtime_error("cannot write " + path.string());
  std::cerr << "Wrote " << path.string() << '\n';
}

// Makes the folder first, so that a bad one does not show only after minutes of measuring.
std::vector<Workload> prepare(const Options& options) {
  if (!options.out_folder.empty()) std::filesystem::create_directories(options.out_folder);
  return plan_comparison(options);
}

void report_comparison(std::span<const Workload> workloads, const Results& results,
                       const Options& options) {
  const std::vector<Line> lines = summarize(workloads, results);
  const auto print_text = [&](decltype(&print_grid) print, std::ostream& out) {
    print_conditions(out);
    out << "± is half the distance between the quartiles. Ratios are in brackets.\n";
    print_tables(lines, print, out);
    print_failures(results, out);
  };
  if (options.format == Format::table) print_text(print_grid, std::cout);
  std::cout << std::flush;
  if (options.out_folder.empty()) return;

  const std::filesystem::path folder = options.out_folder;
  save(folder / "comparison.md", [&](std::ostream& out) { print_text(print_markdown, out); });
  save(folder / "comparison.json", [&](std::ostream& out) { out << results.json(); });
  save(folder / "comparison.svg", [&](std::ostream& out) { print_chart(lines, out); });
}

}  // namespace
}  // namespace fiberio::bench

int main(int argc, char** argv) {
  namespace bench = fiberio::bench;
  if (argc > 1 && std::string_view(argv[1]) == bench::kServeCommand) {
    bench::serve(std::span(argv, argc).subspan(2));
    return 0;
  }
  return bench::run_program(argc, argv, bench::prepare, bench::report_comparison);
}
