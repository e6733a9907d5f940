#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "harness/workload.h"
#include "support/require.h"

namespace fiberio::bench {

// One fiber starts a few children that each yield once, and waits for them all, again and again.
struct ScopeDriver {
  static constexpr int kChildren = 8;

  template <class Subject>
  Figures operator()(Subject& subject, std::int64_t scopes) const {
    std::array<std::int64_t, kChildren> runs = {};
    const auto run_scope = [&] {
      subject.template run_children<kChildren>([&runs](int child) {
        Subject::yield();
        ++runs[child];
      });
    };
    run_scope();  // Fills the pools.

    const auto start = Clock::now();
    for (std::int64_t i = 0; i < scopes; ++i) run_scope();
    const auto elapsed = Clock::now() - start;
    require(std::ranges::count(runs, scopes + 1) == kChildren, "a scope ended before its child");
    return {{kTime, nanoseconds_each(elapsed, scopes)}};
  }
};

}  // namespace fiberio::bench
