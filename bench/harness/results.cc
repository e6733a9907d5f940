#include "harness/results.h"

#include <algorithm>
#include <cstddef>

#include "support/quantile.h"

namespace fiberio::bench {
namespace {

std::optional<double> median_of(std::vector<double> values) {
  if (values.empty()) return std::nullopt;
  return quantile(std::move(values), 0.5);
}

}  // namespace

void Results::add(const Workload& workload, const std::string& contender, Figures figures) {
  runs_[{workload.name, contender}].push_back(std::move(figures));
}

std::optional<double> Results::median(const Workload& workload, const Row& row,
                                      const std::string& contender) const {
  return median_of(values(workload, row, contender));
}

std::optional<double> Results::median_ratio(const Workload& workload, const Row& row,
                                            const std::string& contender,
                                            const std::string& reference) const {
  std::vector<double> ratios = values(workload, row, contender);
  const std::vector<double> divisors = values(workload, row, reference);
  ratios.resize(std::min(ratios.size(), divisors.size()));
  for (std::size_t round = 0; round < ratios.size(); ++round) ratios[round] /= divisors[round];
  return median_of(std::move(ratios));
}

std::optional<std::string> Results::best_peer(const Workload& workload, const Row& row) const {
  std::map<double, std::string> peers;
  for (const Contender& contender : workload.contenders) {
    const std::optional<double> value = median(workload, row, contender.name);
    if (value && contender.side == Side::peer) peers.emplace(*value, contender.name);
  }
  if (peers.empty()) return std::nullopt;
  return peers.begin()->second;
}

std::vector<double> Results::values(const Workload& workload, const Row& row,
                                    const std::string& contender) const {
  std::vector<double> values;
  if (const auto runs = runs_.find({workload.name, contender}); runs != runs_.end()) {
    for (const Figures& figures : runs->second) {
      if (figures.contains(row.figure)) values.push_back(figures.at(row.figure));
    }
  }
  return values;
}

}  // namespace fiberio::bench
