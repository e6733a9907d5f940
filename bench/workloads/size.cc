#include <sys/stat.h>

#include <cstdint>

#include "support/posix.h"
#include "workloads/workloads.h"

namespace fiberio::bench {

Workload linked_size() {
  Workload workload = {
      .name = "size",
      .operations = 1,
      .contenders = {},
      .rows = {{.label = "Minimal echo server, stripped", .figure = "kib", .unit = "KiB"}},
      .runs = Runs::once_in_a_fresh_process,
  };
#ifdef MINIMAL_ECHO  // Only where the archives to link it from exist.
  const auto weigh = [](std::int64_t /*operations*/) -> Figures {
    struct stat file = {};
    checked(stat(MINIMAL_ECHO, &file), "stat " MINIMAL_ECHO);
    return {{kTime, 0}, {"kib", static_cast<double>(file.st_size) / 1024}};
  };
  workload.contenders.push_back({kDefaultPolicy, weigh, Side::fiberio});
#endif
  return workload;
}

}  // namespace fiberio::bench
