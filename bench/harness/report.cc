#include "harness/report.h"

#include <algorithm>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

#include "harness/grid.h"
#include "harness/options.h"
#include "harness/summary.h"
#include "peers/bare_thread.h"
#include "support/placement.h"

namespace fiberio::bench {
namespace {

constexpr std::size_t kPageWidth = 100;

// The policies and the floor do most of the work, so they get columns. The others share one.
bool has_column(const Entry& entry) {
  return entry.side == Side::fiberio || entry.contender == BareThread::kName;
}

// The lines in which any of these contenders has a figure.
Grid figures_grid(std::span<const Line> lines, std::span<const std::string> contenders) {
  Grid grid = {{"Work", "Unit"}};
  grid.front().insert(grid.front().end(), contenders.begin(), contenders.end());
  for (const Line& line : lines) {
    std::vector<std::string> cells = {line.row.label, line.row.unit};
    bool ran = false;
    for (const std::string& contender : contenders) {
      const Entry* entry = line.find(contender);
      cells.push_back(entry == nullptr ? "-" : format_figure(entry->median));
      ran = ran || entry != nullptr;
    }
    if (ran) grid.push_back(std::move(cells));
  }
  return grid;
}

std::vector<std::string> columns_of(std::span<const Line> lines) {
  std::vector<std::string> contenders;
  for (const Line& line : lines) {
    for (const Entry& entry : line.entries) {
      if (has_column(entry) && std::ranges::count(contenders, entry.contender) == 0) {
        contenders.push_back(entry.contender);
      }
    }
  }
  return contenders;
}

bool fits_the_page(std::span<const Line> lines, std::span<const std::string> contenders) {
  return printed_width(figures_grid(lines, contenders)) <= kPageWidth;
}

// Columns that do not fit the page go on in a further table.
void print_in_parts(std::span<const Line> lines, std::ostream& out) {
  const std::vector<std::string> contenders = columns_of(lines);
  for (std::span<const std::string> left = contenders; !left.empty();) {
    std::size_t count = left.size();
    while (count > 1 && !fits_the_page(lines, left.first(count))) --count;
    print_grid(figures_grid(lines, left.first(count)), 2, out);
    left = left.subspan(count);
  }
}

// A line that would add a column too many waits for a further table, so that it stays in one piece.
void print_columns(std::vector<Line> lines, std::ostream& out) {
  while (!lines.empty()) {
    std::vector<Line> table;
    for (const Line& line : std::exchange(lines, {})) {
      const std::size_t had = columns_of(table).size();
      table.push_back(line);
      const std::vector<std::string> columns = columns_of(table);
      if (had == 0 || columns.size() == had || fits_the_page(table, columns)) continue;
      table.pop_back();
      lines.push_back(line);
    }
    print_in_parts(table, out);
  }
}

// A list that does not fit the page goes on in the next line.
Grid peers_grid(std::span<const Line> lines) {
  Grid grid = {{"Work", "Unit", "Beside it"}};
  Grid labels = {{"Work", "Unit", ""}};
  for (const Line& line : lines) labels.push_back({line.row.label, line.row.unit, ""});
  const std::size_t taken = printed_width(labels);

  for (const Line& line : lines) {
    bool first = true;
    for (const Entry& entry : line.entries) {
      if (has_column(entry)) continue;
      const std::string text = entry.contender + " " + format_figure(entry.median);
      if (std::exchange(first, false)) {
        grid.push_back({line.row.label, line.row.unit, text});
      } else if (const std::string longer = grid.back().back() + ", " + text;
                 taken + longer.size() <= kPageWidth) {
        grid.back().back() = longer;
      } else {
        grid.push_back({"", "", text});
      }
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
  const std::vector<Line> lines = summarize(workloads, results);
  print_columns(lines, std::cout);
  print_grid(peers_grid(lines), 3, std::cout);
  print_grid(targets_grid(lines), 3, std::cout);
  print_failures(results, std::cout);
}

}  // namespace fiberio::bench
