#include "peers/boost_sync.h"
#include "support/instruction_counter.h"
#include "workloads/instruction_driver.h"
#include "workloads/subject.h"
#include "workloads/workloads.h"

namespace fiberio::bench {

Workload instructions() {
  const InstructionDriver driver;
  Workload workload = {
      .name = "instructions",
      .operations = 21,
      // The copy of the process that counts could not use this one's rings.
      .contenders = policies_and({peer<BoostSync>(driver)}, driver, 1, Backend::epoll),
      .rows = {{.label = "Instructions, yield", .figure = "yield", .unit = "/switch"},
               {.label = "Instructions, round trip", .figure = "round_trip", .unit = "/trip"},
               {.label = "Instructions, spawn and join", .figure = "spawn", .unit = "/fiber"}},
      .runs = Runs::once_in_a_fresh_process,
  };
  if (!kCanCountInstructions) workload.contenders.clear();
  return workload;
}

}  // namespace fiberio::bench
