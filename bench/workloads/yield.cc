#include <string>

#include "peers/boost_fiber.h"
#include "workloads/subject.h"
#include "workloads/workloads.h"
#include "workloads/yield_driver.h"

namespace fiberio::bench {

Workload yielding(int fibers, Arithmetic arithmetic) {
  const YieldDriver driver = {.fibers = fibers, .half_divide = arithmetic != Arithmetic::none};
  Workload workload = yield_among(fibers, arithmetic);
  workload.contenders.insert(workload.contenders.end(),
                             {peer<BoostFiber>(driver), peer<BoostPooled>(driver)});
  workload.rows.front().target = times(fibers == 2 ? 0.4 : 0.5, kBestPeer);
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
