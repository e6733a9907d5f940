#include "harness/summary.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include <absl/strings/str_cat.h>

#include "peers/bare_thread.h"
#include "support/quantile.h"

namespace fiberio::bench {
namespace {

std::optional<std::string> reference_of(const Workload& workload, const Row& row,
                                        const Results& results) {
  std::optional<std::string> named = row.target ? row.target->times : std::nullopt;
  if (named && named != kBestPeer) return named;
  std::optional<std::string> best = results.best_peer(workload, row);
  if (best || named || !results.median(workload, row, BareThread::kName)) return best;
  return BareThread::kName;
}

Line summarize_row(const Workload& workload, const Row& row, const Results& results) {
  Line line = {workload.name, row, {}, reference_of(workload, row, results)};
  for (const Contender& contender : workload.contenders) {
    const std::vector<double> rounds = results.values(workload, row, contender.name);
    if (rounds.empty()) continue;
    const double median = quantile(rounds, 0.5);
    const double half_range = (quantile(rounds, 0.75) - quantile(rounds, 0.25)) / 2;
    line.entries.push_back(
        {.contender = contender.name,
         .side = contender.side,
         .rounds = rounds,
         .median = median,
         .spread = median == 0 ? 0 : half_range / std::abs(median),
         .ratio = line.reference
                      ? results.median_ratio(workload, row, contender.name, *line.reference)
                      : std::nullopt});
  }
  return line;
}

// The figure that the line's target limits. Nothing if it needs a contender that did not run.
std::optional<double> against_target(const Line& line, const Entry& entry) {
  const Target& target = *line.row.target;
  if (target.times) return entry.ratio;
  if (!target.above) return entry.median;
  const Entry* base = line.find(target.above);
  if (base == nullptr) return std::nullopt;
  return entry.median - base->median;
}

}  // namespace

const Entry* Line::find(const std::optional<std::string>& contender) const {
  const auto entry = std::ranges::find(entries, contender.value_or(""), &Entry::contender);
  return entry == entries.end() ? nullptr : &*entry;
}

std::string Verdict::label() const {
  if (entry->contender == kDefaultPolicy) return line->row.label;
  return absl::StrCat(line->row.label, " (", entry->contender, ")");
}

std::string Verdict::limit() const {
  if (target().above) {
    return absl::StrCat(*target().above, " + ", target().at_most, " ", line->row.unit);
  }
  return absl::StrCat(target().at_most, " ",
                      target().times ? "x " + *target().times : line->row.unit);
}

std::string Verdict::result() const {
  if (!measured) return "not compared";
  return met() ? "met" : "MISSED";
}

std::vector<Line> summarize(std::span<const Workload> workloads, const Results& results) {
  std::vector<Line> lines;
  for (const Workload& workload : workloads) {
    for (const Row& row : workload.rows) {
      Line line = summarize_row(workload, row, results);
      if (!line.entries.empty()) lines.push_back(std::move(line));
    }
  }
  return lines;
}

std::vector<Verdict> judge(std::span<const Line> lines) {
  std::vector<Verdict> verdicts;
  for (const Line& line : lines) {
    if (!line.row.target) continue;
    const bool relative = line.row.target->times.has_value();
    for (const std::string& policy : line.row.target->policies) {
      const Entry* entry = line.find(policy);
      if (entry == nullptr) continue;
      verdicts.push_back({.line = &line,
                          .entry = entry,
                          .reference = relative ? line.find(line.reference) : nullptr,
                          .measured = against_target(line, *entry)});
    }
  }
  return verdicts;
}

}  // namespace fiberio::bench
