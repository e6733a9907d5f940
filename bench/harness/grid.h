#pragma once

#include <cstddef>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

namespace fiberio::bench {

// Lines of cells, all of one length. The first line holds the headings.
using Grid = std::vector<std::vector<std::string>>;

// Prints a blank line and the grid, or nothing if there are only headings. The first
// `text_columns` are aligned left and the others right.
void print_grid(const Grid& grid, std::size_t text_columns, std::ostream& out);

// The characters in a line of the printed grid.
std::size_t printed_width(const Grid& grid);

// As print_grid, but as a Markdown table.
void print_markdown(const Grid& grid, std::size_t text_columns, std::ostream& out);

// Three significant digits, so that a figure just above zero never reads as zero.
std::string format_figure(std::optional<double> value);

}  // namespace fiberio::bench
