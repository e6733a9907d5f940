#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "peers/boost_fiber.h"
#include "peers/boost_stealing.h"
#include "workloads/scope_driver.h"
#include "workloads/spawn_driver.h"
#include "workloads/subject.h"
#include "workloads/wave_driver.h"
#include "workloads/workloads.h"

namespace fiberio::bench {
namespace {

// Every policy beside pooled Boost.Fiber, with a target of half the best peer's time for a fiber.
template <class Driver>
Workload spawning(const std::string& name, std::string label, Driver driver, int workers) {
  Contender boost = peer<BoostPooled>(driver);
  if (workers > 1) {
    boost.measure = [=](std::int64_t fibers) {
      return drive(BoostStealing(workers), driver, fibers);
    };
    label += ", " + std::to_string(workers) + " workers";
  }
  Workload workload = {
      .name = name,
      .operations = 100'000,
      .contenders = policies_and({boost}, driver, workers),
      .rows = {time_row(std::move(label), times(0.5, kBestPeer))},
      .runs = workers == 1 ? Runs::in_this_process : Runs::in_fresh_processes,
  };
  if (workers > 2) workload.rows.front().target.reset();
  return workload;
}

// Each fiber asks for a stack of another size than the runtime's.
struct WithSmallStacks : Fiberio {
  template <class F>
  static Handle spawn(F body) {
    return fiberio::spawn({.stack_size = std::size_t{64} * 1024}, std::move(body));
  }
};

}  // namespace

Workload spawn_and_join(int workers) {
  const SpawnDriver driver;
  Workload workload =
      spawning("spawn/" + std::to_string(workers), "Spawn and join", driver, workers);
  if (workers == 1) {
    workload.contenders.insert(workload.contenders.end(),
                               {peer<BoostChildFirst>(driver), peer<BoostFiber>(driver)});
  }
  return workload;
}

Workload wave(int fibers, int workers) {
  const std::string count = std::to_string(fibers);
  const std::string kind = workers == 1 ? "wave/" : "wave-" + std::to_string(workers) + "-workers/";
  return spawning(kind + count, "Wave of " + count, WaveDriver<kShallowBytes>{fibers, workers},
                  workers);
}

Workload deep_wave(int fibers) {
  const std::string count = std::to_string(fibers);
  Workload workload = spawning("wave-deep/" + count, "Wave of " + count + ", using 16 KiB each",
                               WaveDriver<kDeepBytes>{fibers}, 1);
  workload.operations = 30'000;
  return workload;
}

Workload wave_with_small_stacks(int fibers) {
  const WaveDriver<kShallowBytes> driver = {fibers};
  const auto with_small_stacks = [driver](Fiberio& subject, std::int64_t operations) {
    WithSmallStacks sized = {subject};
    return driver(sized, operations);
  };
  const std::string count = std::to_string(fibers);
  Workload workload =
      spawning("wave-small-stacks/" + count, "Wave of " + count + ", on 64 KiB stacks", driver, 1);
  workload.contenders = policies_and({workload.contenders.back()}, with_small_stacks);
  return workload;
}

Workload scope_of_children() {
  const ScopeDriver driver;
  return {
      .name = "scope",
      .operations = 20'000,
      .contenders = policies_and({peer<BoostPooled>(driver)}, driver),
      .rows = {time_row("A scope of 8 children", times(0.4, BoostPooled::kName))},
  };
}

}  // namespace fiberio::bench
