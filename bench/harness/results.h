#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "harness/workload.h"

namespace fiberio::bench {

// The figures of every run so far. A query gives nothing if the runs it needs were not made.
class Results {
 public:
  void add(const Workload& workload, const std::string& contender, Figures figures);
  void add_failure(std::string description) { failures_.push_back(std::move(description)); }
  void set_json(std::string json) { json_ = std::move(json); }

  // One for each round.
  [[nodiscard]] std::vector<double> values(const Workload& workload, const Row& row,
                                           const std::string& contender) const;

  [[nodiscard]] std::optional<double> median(const Workload& workload, const Row& row,
                                             const std::string& contender) const;

  // Divides round by round before taking the median, so that a slow phase of the machine cancels.
  [[nodiscard]] std::optional<double> median_ratio(const Workload& workload, const Row& row,
                                                   const std::string& contender,
                                                   const std::string& reference) const;

  [[nodiscard]] std::optional<std::string> best_peer(const Workload& workload,
                                                     const Row& row) const;

  [[nodiscard]] bool empty() const { return runs_.empty() && failures_.empty(); }
  [[nodiscard]] const std::vector<std::string>& failures() const { return failures_; }
  // Google Benchmark's record of every run.
  [[nodiscard]] const std::string& json() const { return json_; }

 private:
  std::map<std::pair<std::string, std::string>, std::vector<Figures>> runs_;
  std::vector<std::string> failures_;
  std::string json_;
};

}  // namespace fiberio::bench
