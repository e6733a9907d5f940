#include "harness/grid.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <sstream>

#include <absl/strings/str_join.h>

namespace fiberio::bench {
namespace {

constexpr const char* kGap = "  ";

// In UTF-8, a byte that starts with the bits 10 continues a character.
std::size_t width_of(const std::string& text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

// A row of dashes for each column, as wide as its widest cell.
std::vector<std::string> rules_for(const Grid& grid) {
  std::vector<std::string> rules(grid.front().size());
  for (const auto& line : grid) {
    for (std::size_t column = 0; column < line.size(); ++column) {
      rules[column].resize(std::max(rules[column].size(), width_of(line[column])), '-');
    }
  }
  return rules;
}

}  // namespace

std::size_t printed_width(const Grid& grid) { return absl::StrJoin(rules_for(grid), kGap).size(); }

void print_grid(const Grid& grid, std::size_t text_columns, std::ostream& out) {
  if (grid.size() < 2) return;

  std::vector<std::string> rules = rules_for(grid);
  // A last column of text needs no padding.
  if (text_columns == rules.size()) rules.back().resize(width_of(grid.front().back()));

  const auto print_line = [&](const std::vector<std::string>& line) {
    for (std::size_t column = 0; column < line.size(); ++column) {
      const std::string& cell = line[column];
      const std::size_t hidden_bytes = cell.size() - width_of(cell);
      out << (column == 0 ? "" : kGap) << (column < text_columns ? std::left : std::right)
          << std::setw(static_cast<int>(rules[column].size() + hidden_bytes)) << cell;
    }
    out << '\n';
  };
  out << '\n';
  print_line(grid.front());
  print_line(rules);
  std::for_each(grid.begin() + 1, grid.end(), print_line);
}

void print_markdown(const Grid& grid, std::size_t text_columns, std::ostream& out) {
  if (grid.size() < 2) return;

  const auto print_line = [&](const std::vector<std::string>& line) {
    for (const std::string& cell : line) out << "| " << cell << ' ';
    out << "|\n";
  };
  out << '\n';
  print_line(grid.front());
  for (std::size_t column = 0; column < grid.front().size(); ++column) {
    out << (column < text_columns ? "|---" : "|--:");
  }
  out << "|\n";
  std::for_each(grid.begin() + 1, grid.end(), print_line);
}

std::string format_figure(std::optional<double> value) {
  if (!value) return "-";
  if (*value == 0) return "0";
  const int magnitude = static_cast<int>(std::floor(std::log10(std::abs(*value))));
  std::ostringstream text;
  text << std::fixed << std::setprecision(std::max(0, 2 - magnitude)) << *value;
  return text.str();
}

}  // namespace fiberio::bench
