#include <cstdint>
#include <string>

#include "peers/bare_jump.h"
#include "peers/bare_thread.h"
#include "peers/boost_fiber.h"
#include "workloads/subject.h"
#include "workloads/workloads.h"
#include "workloads/yield_driver.h"

namespace fiberio::bench {

Workload yielding(int fibers, Arithmetic arithmetic) {
  const bool plain = arithmetic == Arithmetic::none;
  const YieldDriver driver = {.fibers = fibers, .half_divide = !plain};
  const std::string count = std::to_string(fibers);
  Workload workload = {
      .name = (plain ? "yield/" : "yield-float/") + count,
      .operations = 2'000'000,
      .contenders = policies_and({peer<BoostFiber>(driver), peer<BoostPooled>(driver)}, driver),
      .rows = {time_row("Yield among " + count + (plain ? " fibers" : ", floating point"),
                        times(fibers == 2 ? 0.4 : 0.5, kBestPeer))},
  };
  if (plain && fibers == 2) {
    workload.contenders.push_back(peer<BareThread>(
        [](BareThread& /*subject*/, std::int64_t jumps) { return measure_bare_jumps(jumps); }));
  }
  return workload;
}

Workload mixed_yielding(int fibers) {
  const MixedYieldDriver driver = {.fibers = fibers};
  const std::string count = std::to_string(fibers);
  return {
      .name = "yield-mixed/" + count,
      .operations = 2'000'000,
      .contenders = policies_and({peer<BoostFiber>(driver), peer<BoostPooled>(driver)}, driver),
      .rows = {time_row("Yield among " + count + ", mixed", times(0.7, kBestPeer))},
  };
}

}  // namespace fiberio::bench
