#include <filesystem>
#include <fstream>
#include <iostream>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include <absl/flags/flag.h>
#include <absl/functional/function_ref.h>

#include "compare/output.h"
#include "compare/plan.h"
#include "harness/report.h"
#include "harness/summary.h"
#include "load/own_servers.h"
#include "program/program.h"

namespace {
void remember_peer();
}  // namespace

ABSL_FLAG(std::string, out, "", "the folder for the JSON, Markdown and chart");
ABSL_FLAG(std::string, peer, "", "also measure this program; may be repeated")
    .OnUpdate(remember_peer);

namespace {

// abseil keeps only the last value of a flag that is repeated.
constinit std::vector<std::string> peer_flags;

void remember_peer() {
  if (const std::string path = absl::GetFlag(FLAGS_peer); !path.empty()) peer_flags.push_back(path);
}

}  // namespace

namespace fiberio::bench {
namespace {

constexpr const char* kUsage = R"(Usage: ./run compare [flags]
Measures each policy beside Boost.Fiber, Asio, libuv, Tokio, Go and the bare floors.
)";

void save(const std::filesystem::path& path, absl::FunctionRef<void(std::ostream&)> print) {
  std::ofstream file(path);
  print(file);
  if (!file.flush()) throw std::runtime_error("cannot write " + path.string());
  std::cerr << "Wrote " << path.string() << '\n';
}

// Makes the folder first, so that a bad one does not show only after minutes of measuring.
std::vector<Workload> prepare(const ProgramOptions& options) {
  refuse_arguments(options);
  const std::filesystem::path folder = absl::GetFlag(FLAGS_out);
  if (!folder.empty()) std::filesystem::create_directories(folder);
  return plan_comparison(options, peer_flags);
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

  const std::filesystem::path folder = absl::GetFlag(FLAGS_out);
  if (folder.empty()) return;
  save(folder / "comparison.md", [&](std::ostream& out) { print_text(print_markdown, out); });
  save(folder / "comparison.json", [&](std::ostream& out) { out << results.json(); });
  save(folder / "comparison.svg", [&](std::ostream& out) { print_chart(lines, out); });
}

}  // namespace
}  // namespace fiberio::bench

int main(int argc, char** argv) {
  namespace bench = fiberio::bench;
  if (bench::serve_if_asked(argc, argv)) return 0;
  return bench::run_program(argc, argv, bench::kUsage, bench::prepare, bench::report_comparison);
}
