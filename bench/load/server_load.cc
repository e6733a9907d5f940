#include "load/server_load.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <future>
#include <map>
#include <string>
#include <thread>

#include "support/placement.h"
#include "support/posix.h"
#include "workloads/echo_client.h"
#include "workloads/echo_driver.h"

namespace fiberio::bench {
namespace {

constexpr int kDescriptorsToSpare = 100;

struct CpuUse {
  // Another process's clock lags while its threads run, so this first gives them time to sleep.
  explicit CpuUse(const ChildProcess& server) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    total = cpu_time_of(server.pid());
    const std::string tasks = "/proc/" + std::to_string(server.pid()) + "/task";
    for (const auto& task : std::filesystem::directory_iterator(tasks)) {
      std::ifstream(task.path() / "schedstat") >> by_thread[task.path()];
    }
  }

  std::chrono::nanoseconds total{};
  std::map<std::string, double> by_thread;  // Zeros, if the kernel keeps no such statistics.
};

void add_cpu_figures(CpuUse before, const CpuUse& after, std::int64_t requests, Figures& figures) {
  const std::chrono::nanoseconds used = after.total - before.total;
  figures[kServerCpu] = nanoseconds_each(used, requests) / 1000;
  double busiest = 0;
  for (const auto& [thread, time] : after.by_thread) {
    busiest = std::max(busiest, time - before.by_thread[thread]);
  }
  if (busiest > 0) figures[kBusiestShare] = 100 * busiest / static_cast<double>(used.count());
}

Figures run_closed_loop(EchoClient& client, std::int64_t requests) {
  const auto start = Clock::now();
  client.exchange(requests);
  return {{kTime, nanoseconds_each(Clock::now() - start, requests)}};
}

Figures load_server(const Program& program, const Job& job, std::optional<Arrivals> arrivals,
                    std::int64_t requests) {
  allow_descriptors(job.size + kDescriptorsToSpare);
  // The server ends first, so that closed connections tie up its one port and not thousands.
  std::optional<EchoClient> client;
  ChildProcess server = program.start(job);
  const Address address =
      require_ok(Address::parse("127.0.0.1:" + server.await_line_with(kListening)));

  const auto drive_server = [&] {
    if (job.workers == 1) pin_thread(Role::driver);
    client.emplace(address, job.size);
    client->exchange((2 * job.size) + 2000);  // Warms up.

    const CpuUse before(server);
    Figures figures = arrivals ? run_open_loop(*client, requests, *arrivals).figures()
                               : run_closed_loop(*client, requests);
    add_cpu_figures(before, CpuUse(server), requests, figures);
    return figures;
  };
  return std::async(std::launch::async, drive_server).get();
}

}  // namespace

Contender under_load(const Program& server, const Job& job, std::optional<Arrivals> arrivals) {
  return {server.contender,
          [=](std::int64_t requests) { return load_server(server, job, arrivals, requests); },
          server.side};
}

}  // namespace fiberio::bench
