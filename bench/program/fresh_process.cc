#include "program/fresh_process.h"

#include <iostream>
#include <limits>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "support/require.h"

namespace fiberio::bench {

ChildProcess start_program(std::vector<std::string> command, std::optional<Role> pinned_as,
                           std::chrono::seconds time_limit) {
  const auto pin = [pinned_as] {
    if (pinned_as) pin_thread(*pinned_as);
  };
  return ChildProcess::installed(
      std::move(command), {.time_limit = time_limit, .capture_stderr = false, .before_exec = pin});
}

Figures measure_in_fresh_process(const std::string& run, std::vector<std::string> command_line) {
  command_line.front() = "/proc/self/exe";
  command_line.push_back("--child=" + run);
  return parse_figures(start_program(std::move(command_line)).finish());
}

Figures parse_figures(const std::string& text) {
  std::istringstream output(text);
  Figures figures;
  for (std::string name; output >> name;) output >> figures[name];
  if (!output.eof() || !figures.contains(kTime)) throw std::runtime_error("not figures: " + text);
  return figures;
}

void print_figures(const Figures& figures) {
  std::cout.precision(std::numeric_limits<double>::max_digits10);
  for (const auto& [name, value] : figures) std::cout << name << ' ' << value << '\n';
}

void measure_for_parent(std::span<const Workload> workloads, const std::string& run) {
  for (const Workload& workload : workloads) {
    for (const Contender& contender : workload.contenders) {
      if (run_name(workload, contender) != run) continue;
      print_figures(contender.measure(workload.operations));
      return;
    }
  }
  fail("no run is named " + run);
}

}  // namespace fiberio::bench
