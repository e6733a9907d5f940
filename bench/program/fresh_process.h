#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "examples/child_process.h"
#include "harness/workload.h"
#include "support/placement.h"

namespace fiberio::bench {

using test::ChildProcess;

// Starts a program that shares this one's stderr. A time limit of zero means none.
ChildProcess start_program(std::vector<std::string> command,
                           std::optional<Role> pinned_as = std::nullopt,
                           std::chrono::seconds time_limit = {});

// Starts this program again to make the named run. Throws if the child fails.
Figures measure_in_fresh_process(const std::string& run, std::vector<std::string> command_line);

// The child's side: makes the run and prints its figures.
void measure_for_parent(std::span<const Workload> workloads, const std::string& run);

// A child prints each figure's name and value on a line. Reading throws if it printed anything
// else.
void print_figures(const Figures& figures);
Figures parse_figures(const std::string& text);

}  // namespace fiberio::bench
