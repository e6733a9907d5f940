#pragma once

#include <cstdint>
#include <mutex>
#include <shared_mutex>

#include "harness/workload.h"
#include "support/require.h"

namespace fiberio::bench {

// Two fibers take turns. Each waits under one mutex and condition variable until its turn comes.
struct ConditionDriver {
  template <class Subject>
  Figures operator()(Subject& subject, std::int64_t turns) const {
    typename Subject::Mutex mutex;
    typename Subject::ConditionVariable changed;
    std::int64_t turn = 0;
    const auto play = [&](std::int64_t first) {
      for (std::int64_t mine = first; mine < turns; mine += 2) {
        std::unique_lock lock(mutex);
        while (turn != mine) Subject::wait(changed, lock);
        ++turn;
        changed.notify_one();
      }
    };

    const auto start = Clock::now();
    auto partner = subject.spawn([&] { play(1); });
    play(0);
    partner.join();
    const auto elapsed = Clock::now() - start;
    require(turn == turns, "a turn was lost");
    return {{kTime, nanoseconds_each(elapsed, turns)}};
  }
};

// One reader takes and releases a lock that nobody else wants.
struct SharedLockDriver {
  template <class Subject>
  Figures operator()(Subject& /*subject*/, std::int64_t locks) const {
    typename Subject::SharedMutex mutex;
    const volatile std::int64_t guarded = 1;
    std::int64_t reads = 0;
    const auto start = Clock::now();
    for (std::int64_t i = 0; i < locks; ++i) {
      const std::shared_lock lock(mutex);
      reads += guarded;
    }
    return {{kTime, nanoseconds_each(Clock::now() - start, reads)}};
  }
};

}  // namespace fiberio::bench
