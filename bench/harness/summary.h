#pragma once

// The results as the tables and the chart show them.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "harness/results.h"
#include "harness/workload.h"

namespace fiberio::bench {

struct Entry {
  std::string contender;
  Side side = Side::yardstick;
  std::vector<double> rounds;
  double median = 0;
  double spread = 0;            // Half the distance between the quartiles, over the median.
  std::optional<double> ratio;  // To the line's reference, round by round.
};

// One row, with everyone who ran.
struct Line {
  std::string work;
  Row row;
  std::vector<Entry> entries;
  std::optional<std::string> reference;  // The target's, or else the best peer or the floor.

  [[nodiscard]] const Entry* find(const std::optional<std::string>& contender) const;
};

// One policy against one target.
struct Verdict {
  const Line* line;
  const Entry* entry;
  const Entry* reference;          // Null unless the limit multiplies a figure that was taken.
  std::optional<double> measured;  // Nothing if the limit needs a figure that was not taken.

  [[nodiscard]] const Target& target() const { return *line->row.target; }
  [[nodiscard]] bool met() const { return measured && *measured <= target().at_most; }
  [[nodiscard]] std::string label() const;
  [[nodiscard]] std::string limit() const;
  [[nodiscard]] std::string result() const;
};

std::vector<Line> summarize(std::span<const Workload> workloads, const Results& results);
std::vector<Verdict> judge(std::span<const Line> lines);

}  // namespace fiberio::bench
