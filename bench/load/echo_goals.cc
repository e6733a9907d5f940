#include "load/echo_goals.h"

#include <cstdint>
#include <string>

#include "load/own_servers.h"
#include "load/server_load.h"
#include "workloads/both_backends.h"
#include "workloads/echo_driver.h"

namespace fiberio::bench {

Workload echo_on_each_backend(const EchoGoal& goal) {
  const Job job = {.work = "echo", .size = goal.connections};
  const auto with_fibers = [job](Backend backend, std::int64_t requests) {
    return under_load(default_server(backend), job).measure(requests);
  };
  const std::string count = std::to_string(goal.connections);
  return {.name = "echo/" + count,
          .operations = kEchoRequests,
          .contenders = each_backend_and(
              {under_load(floor_server(), job), under_load(libuv_server(), job)}, with_fibers),
          .rows = {{"Echo on " + count + " connections, CPU", kServerCpu, "us/request",
                    on_each_backend(goal.target())}}};
}

}  // namespace fiberio::bench
