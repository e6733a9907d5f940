// Request context, beside what a program would write without it.

#include <cstdint>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include <benchmark/benchmark.h>

#include "workloads/call_driver.h"
#include "workloads/workloads.h"

namespace fiberio::bench {
namespace {

using Trace = std::shared_ptr<const std::string>;

// Both contenders run on a fiber.
template <class Own, class ByHand>
Workload beside_by_hand(const std::string& name, std::string label, Own own, ByHand by_hand) {
  const auto on_fiber = [](auto step) {
    return [step](std::int64_t count) {
      const CallDriver driver = {
          [step](std::int64_t steps) { return wall_time_each(steps, [&] { step(steps); }); }};
      return drive(Fiberio(built_in(kDefaultPolicy), 1), driver, count);
    };
  };
  return {.name = "context/" + name,
          .operations = 100'000,
          .contenders = {{kDefaultPolicy, on_fiber(own), Side::fiberio},
                         {"by hand", on_fiber(by_hand), Side::peer}},
          .rows = {time_row(std::move(label), times(1, "by hand"))}};
}

void spawn_inheriting(std::int64_t children) {
  InheritedLocal<std::string> trace;
  trace.set("4bf92f3577b34da6");
  for (std::int64_t i = 0; i < children; ++i) {
    benchmark::DoNotOptimize(spawn([&] { return trace->size(); }).join());
  }
}

void spawn_passing_on(std::int64_t children) {
  const FiberLocal<Trace> trace;
  *trace = std::make_shared<std::string>("4bf92f3577b34da6");
  for (std::int64_t i = 0; i < children; ++i) {
    benchmark::DoNotOptimize(spawn([&, own = *trace]() mutable {
                               *trace = std::move(own);
                               return (*trace)->size();
                             }).join());
  }
}

void take_tokens(std::int64_t requests) {
  for (std::int64_t i = 0; i < requests; ++i) {
    const Timeout timeout(std::chrono::seconds(10));
    benchmark::DoNotOptimize(this_fiber::stop_token().stop_requested());
  }
}

// A child waits, only in order to pass an interruption on.
void forward_to_tokens(std::int64_t requests) {
  for (std::int64_t i = 0; i < requests; ++i) {
    const Timeout timeout(std::chrono::seconds(10));
    std::stop_source source;
    with_scope([&](Scope& scope) {
      scope.spawn([&] {
        this_fiber::sleep_until(TimePoint::max()).IgnoreError();
        source.request_stop();
      });
      this_fiber::yield();
      benchmark::DoNotOptimize(source.get_token().stop_requested());
      scope.cancel();
    }).IgnoreError();
  }
}

}  // namespace

std::vector<Workload> context_workloads() {
  return {
      beside_by_hand("inherit", "Spawn and join with a trace id", spawn_inheriting,
                     spawn_passing_on),
      beside_by_hand("stop_token", "A stop_token under a Timeout", take_tokens, forward_to_tokens)};
}

}  // namespace fiberio::bench
