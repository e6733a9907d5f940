#include <chrono>
#include <cstdint>
#include <mutex>

#include <fiberio/fiberio.h>
#include <fiberio/testing.h>

#include "support/require.h"
#include "workloads/workloads.h"

namespace fiberio::bench {
namespace {

// Three fibers each sleep, take a mutex and send on a channel, while a fourth receives.
absl::Status explored_program() {
  constexpr int kSenders = 3;
  Mutex mutex;
  Channel<int> channel(1);
  int count = 0;
  return with_scope([&](Scope& scope) {
    for (int sender = 0; sender < kSenders; ++sender) {
      scope.spawn([&] {
        absl::Status status = this_fiber::sleep_for(std::chrono::seconds(1));
        const std::lock_guard lock(mutex);
        status.Update(channel.send(++count));
        return status;
      });
    }
    for (int expected = 1; expected <= kSenders; ++expected) {
      require(channel.receive().value() == expected, "a number came out of order");
    }
  });
}

}  // namespace

Contender exploring_seeds_of(absl::Status (*body)()) {
  const auto measure = [body](std::int64_t runs) -> Figures {
    std::int64_t ran = 0;
    const auto start = Clock::now();
    const absl::Status status = testing::explore(static_cast<int>(runs), [&] {
      ++ran;
      return body();
    });
    const double each = nanoseconds_each(Clock::now() - start, runs);
    require(status.ok(), "a seed failed");
    require(ran == runs, "FIBERIO_SEED is set");
    return {{kTime, each}, {"rate", 1e9 / each}};
  };
  return {kDefaultPolicy, measure, Side::fiberio};
}

Workload exploring() {
  return {
      .name = "explore",
      .operations = 10'000,
      .contenders = {exploring_seeds_of(explored_program)},
      .rows = {{.label = "Explore a small program", .figure = "rate", .unit = "schedules/s"}},
  };
}

}  // namespace fiberio::bench
