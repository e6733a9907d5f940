#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "peers/boost_fiber.h"
#include "support/posix.h"
#include "support/require.h"
#include "workloads/skynet_driver.h"
#include "workloads/subject.h"
#include "workloads/workloads.h"

namespace fiberio::bench {
namespace {

// A little more than Boost.Fiber takes, which has every fiber of the tree alive at once.
constexpr std::int64_t kBreadthFirstBytes = 12'000'000'000;

}  // namespace

Workload skynet(int workers, bool with_breadth_first) {
  const SkynetDriver driver;
  const std::vector<std::string> depth_first = {kDefaultPolicy, "work-stealing"};
  std::vector<Contender> contenders = policies_and({}, driver, workers);
  if (workers == 1) {
    contenders.insert(contenders.end(), {peer<BoostPooled>(driver), peer<BoostChildFirst>(driver)});
  }
  if (with_breadth_first) {
    require(bytes_in("/proc/meminfo", "MemAvailable:") >= kBreadthFirstBytes,
            "--breadth-first needs 12 GB of available memory");
  } else {
    std::erase_if(contenders, [&](const Contender& contender) {
      return std::ranges::count(depth_first, contender.name) == 0 &&
             contender.name != name_of(Backend::io_uring);
    });
  }

  const std::string count = std::to_string(workers);
  const std::string label = "Skynet, " + count + (workers == 1 ? " worker, " : " workers, ");
  Workload workload = {
      .name = "skynet/" + count,
      .operations = 1'000'000,
      .contenders = contenders,
      .rows = {{label + "time", "total_ms", "ms", times(0.7, kBestPeer)},
               {label + "peak", "peak_mb", "MB", Target{.at_most = 32, .policies = depth_first}}},
      .runs = with_breadth_first ? Runs::once_in_a_fresh_process : Runs::in_fresh_processes,
  };
  if (workers == 2) {
    constexpr const char* kOneWorker = "one-worker";
    workload.contenders.insert(
        workload.contenders.begin(),
        {kOneWorker, under_policy(built_in(kDefaultPolicy), driver).measure});
    // Two workers are to be 1.8 times as fast as one.
    workload.rows.push_back(
        {"Skynet, 2 workers against 1", "total_ms", "ms", times(0.555, kOneWorker)});
  } else if (workers > 2) {
    for (Row& row : workload.rows) row.target.reset();
  }
  return workload;
}

}  // namespace fiberio::bench
