#pragma once

#include <cstdint>

#include "harness/workload.h"
#include "support/require.h"

namespace fiberio::bench {

// Adds up the values of a Counter, whose next() fetches 1, 2, 3 and so on from another stack.
template <class Counter>
struct GeneratorDriver {
  Figures operator()(auto& /*subject*/, std::int64_t values) const {
    Counter counter;
    std::int64_t sum = 0;
    const auto start = Clock::now();
    for (std::int64_t i = 0; i < values; ++i) sum += counter.next();
    const auto elapsed = Clock::now() - start;
    require(sum == values * (values + 1) / 2, "a generator lost or doubled a value");
    return {{kTime, nanoseconds_each(elapsed, values)}};
  }
};

}  // namespace fiberio::bench
