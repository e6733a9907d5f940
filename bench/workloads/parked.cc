#include <cstdint>
#include <string>
#include <vector>

#include "peers/boost_fiber.h"
#include "support/posix.h"
#include "support/require.h"
#include "workloads/subject.h"
#include "workloads/workloads.h"

namespace fiberio::bench {
namespace {

constexpr std::int64_t kKiB = 1024;

std::int64_t footprint() {
  return bytes_in("/proc/self/status", "VmRSS:") + bytes_in("/proc/self/status", "VmPTE:");
}

struct ParkedDriver {
  template <class Subject>
  Figures operator()(Subject& subject, std::int64_t count) const {
    require_room_for_fibers(count);
    typename Subject::Event all_waiting;
    typename Subject::Event release;
    std::int64_t waiting = 0;
    bool measured = false;

    const std::int64_t before = footprint();
    const auto start = Clock::now();
    std::vector<typename Subject::Handle> fibers;
    fibers.reserve(count);
    for (std::int64_t i = 0; i < count; ++i) {
      fibers.push_back(subject.spawn([&] {
        if (++waiting == count) all_waiting.set();
        Subject::wait(release);
        require(measured, "a fiber did not stay parked");
      }));
    }
    Subject::wait(all_waiting);
    const auto elapsed = Clock::now() - start;
    const std::int64_t growth = footprint() - before;

    measured = true;
    release.set();
    for (auto& fiber : fibers) fiber.join();
    return {{kTime, nanoseconds_each(elapsed, count)},
            {"bytes", static_cast<double>(growth) / static_cast<double>(count)}};
  }
};

}  // namespace

Workload parked(int fibers) {
  const ParkedDriver driver;
  const std::string count = std::to_string(fibers);
  return {
      .name = "parked/" + count,
      .operations = fibers,
      .contenders = policies_and({peer<BoostFiber>(driver)}, driver),
      .rows = {{.label = "Parked, " + count + " fibers",
                .figure = "bytes",
                .unit = "bytes/fiber",
                .target = Target{.at_most = 7 * kKiB}}},
      .runs = Runs::once_in_a_fresh_process,
  };
}

}  // namespace fiberio::bench
