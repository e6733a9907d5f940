#include <cstdint>
#include <string>

#include "latency/latency.h"
#include "peers/bare_jump.h"
#include "peers/bare_thread.h"
#include "workloads/round_trip_driver.h"
#include "workloads/subject.h"
#include "workloads/yield_driver.h"

namespace fiberio::bench {

Workload yield_among(int fibers, Arithmetic arithmetic, std::span<const NamedPolicy> own) {
  const bool plain = arithmetic == Arithmetic::none;
  const std::string count = std::to_string(fibers);
  Workload workload = {
      .name = (plain ? "yield/" : "yield-float/") + count,
      .operations = 2'000'000,
      .contenders = policies_with(own, YieldDriver{.fibers = fibers, .half_divide = !plain}),
      .rows = {time_row("Yield among " + count + (plain ? " fibers" : ", floating point"))},
  };
  if (plain && fibers == 2) {
    workload.contenders.push_back(peer<BareThread>(
        [](BareThread& /*subject*/, std::int64_t jumps) { return measure_bare_jumps(jumps); }));
  }
  return workload;
}

Workload round_trip(std::span<const NamedPolicy> own) {
  return {
      .name = "channel/round-trip",
      .operations = 200'000,
      .contenders = policies_with(own, RoundTripDriver()),
      .rows = {time_row("Round trip over two channels")},
  };
}

}  // namespace fiberio::bench
