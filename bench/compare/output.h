#pragma once

#include <ostream>
#include <span>

#include "harness/grid.h"
#include "harness/summary.h"

namespace fiberio::bench {

// Every policy, then every peer, then the targets, through print_grid or print_markdown.
void print_tables(std::span<const Line> lines, decltype(&print_grid) print, std::ostream& out);

// An SVG picture with a line for each target.
void print_chart(std::span<const Line> lines, std::ostream& out);

}  // namespace fiberio::bench
