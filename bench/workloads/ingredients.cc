// What the machine charges for the steps that no runtime with fiberio's promises can leave out.

#include <atomic>
#include <cstdint>

#include "peers/bare_thread.h"
#include "workloads/subject.h"
#include "workloads/workloads.h"

namespace fiberio::bench {
namespace {

double time_repeats(std::int64_t repeats, const auto& step) {
  const auto start = Clock::now();
  for (std::int64_t i = 0; i < repeats; ++i) step();
  return nanoseconds_each(Clock::now() - start, repeats);
}

Figures measure_ingredients(BareThread& /*subject*/, std::int64_t repeats) {
  static std::atomic<bool> locked = false;
  const auto lock_and_unlock = [] {
    locked.exchange(true, std::memory_order_acquire);
    locked.store(false, std::memory_order_release);
  };
  return {{kTime, time_repeats(repeats, Clock::now)},
          {"lock_ns", time_repeats(repeats, lock_and_unlock)}};
}

// Both fibers return to the same place, so the processor predicts that return.
[[gnu::noinline]] void yield_repeatedly(std::int64_t yields) {
  for (; yields > 0; --yields) this_fiber::yield();
}

Figures yield_from_one_place(Fiberio& /*subject*/, std::int64_t yields) {
  Fiber<> partner = spawn([yields] { yield_repeatedly(yields / 2); });
  const auto start = Clock::now();
  yield_repeatedly(yields / 2);
  const double each = nanoseconds_each(Clock::now() - start, yields);
  partner.join();
  return {{kTime, each}};
}

}  // namespace

Workload predicted_yielding() {
  return {
      .name = "yield-predicted",
      .operations = 2'000'000,
      .contenders = policies_and({}, &yield_from_one_place),
      .rows = {{.label = "Yield among 2 fibers in the same loop", .figure = kTime, .unit = "ns"}},
  };
}

Workload maybe_yielding() {
  // The fiber is alone, so the rare call that ends its turn adds only a yield to itself.
  const auto call = [](Fiberio& /*subject*/, std::int64_t calls) {
    return Figures{{kTime, time_repeats(calls, this_fiber::maybe_yield)}};
  };
  const auto read_clock = [](BareThread& /*subject*/, std::int64_t readings) {
    return Figures{{kTime, time_repeats(readings, Clock::now)}};
  };
  const Contender clock = {"steady_clock", peer<BareThread>(read_clock).measure};
  return {
      .name = "maybe-yield",
      .operations = 1'000'000,
      .contenders = policies_and({clock}, call),
      .rows = {time_row("maybe_yield while the turn lasts", times(0.5, "steady_clock"))},
  };
}

Workload ingredients() {
  return {
      .name = "ingredients",
      .operations = 1'000'000,
      .contenders = {peer<BareThread>(&measure_ingredients)},
      .rows = {{.label = "Reading the clock", .figure = kTime, .unit = "ns"},
               {.label = "An uncontended spin lock", .figure = "lock_ns", .unit = "ns"}},
  };
}

}  // namespace fiberio::bench
