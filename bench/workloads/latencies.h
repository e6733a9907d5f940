#pragma once

#include <chrono>
#include <numeric>
#include <vector>

#include "harness/workload.h"
#include "support/quantile.h"
#include "support/require.h"

namespace fiberio::bench {

class Latencies {
 public:
  void add(std::chrono::nanoseconds latency) {
    require(latency.count() >= 0, "a wait ended before its time");
    nanoseconds_.push_back(static_cast<double>(latency.count()));
  }

  // At least one must have been added.
  [[nodiscard]] Figures figures() const {
    const double total = std::accumulate(nanoseconds_.begin(), nanoseconds_.end(), 0.0);
    const double p50 = quantile(nanoseconds_, 0.5);
    const double p90 = quantile(nanoseconds_, 0.9);
    return {{kTime, total / static_cast<double>(nanoseconds_.size())},
            {"p50_us", p50 / 1000},
            {"p90_us", p90 / 1000},
            {"p90_over_p50", p90 / p50},
            {"p99_us", quantile(nanoseconds_, 0.99) / 1000}};
  }

 private:
  std::vector<double> nanoseconds_;
};

}  // namespace fiberio::bench
