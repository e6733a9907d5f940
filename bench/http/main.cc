// The http example under wrk, beside the same server on Beast's asynchronous calls.

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "program/program.h"
#include "workloads/example_server.h"

namespace fiberio::bench {
namespace {

constexpr const char* kPeer = "beast-async";
constexpr const char* kCpu = "server_cpu_ns";

// wrk runs for a time, and not for a count.
Figures load_with_wrk(const ChildProcess& server, const std::string& address, int connections) {
  const std::chrono::nanoseconds before = cpu_time_of(server.pid());
  const auto start = Clock::now();
  const std::string report = start_program({"wrk", "-t1", "-c" + std::to_string(connections),
                                            "-d1s", "http://" + address + "/"},
                                           Role::driver, kLongestLoad)
                                 .finish();
  const std::size_t count_end = report.find(" requests in ");
  require(count_end != report.npos && report.find("Socket errors") == report.npos &&
              report.find("Non-2xx") == report.npos,
          "wrk reported: " + report);
  const std::int64_t requests = std::stoll(report.substr(report.rfind('\n', count_end)));
  require(requests > 0, "wrk got no answer");
  return {{kTime, nanoseconds_each(Clock::now() - start, requests)},
          {kCpu, nanoseconds_each(cpu_time_of(server.pid()) - before, requests)}};
}

Workload greetings(int connections) {
  const auto on_fibers = [connections](std::int64_t) {
    const ExampleServer server("http");
    return load_with_wrk(server.process, server.address.to_string(), connections);
  };
  const auto on_callbacks = [connections](std::int64_t) {
    ChildProcess server = start_program({BEAST_PEER}, Role::measured);
    return load_with_wrk(server, server.read_address(), connections);
  };
  const std::string count = std::to_string(connections);
  return {
      .name = "http/" + count,
      .operations = 1,
      .contenders = {{kDefaultPolicy, on_fibers, Side::fiberio}, {kPeer, on_callbacks, Side::peer}},
      .rows = {{.label = "HTTP, " + count + " at a time, server CPU",
                .figure = kCpu,
                .unit = "ns/request",
                .target = times(1, kPeer)}},
  };
}

constexpr const char* kUsage = R"(Usage: ./run bench http [flags]
Measures the http example under wrk, beside the same server on Beast's asynchronous calls.
)";

std::vector<Workload> all_workloads(const ProgramOptions& options) {
  refuse_arguments(options);
  return {greetings(1), greetings(100), greetings(1000)};
}

}  // namespace
}  // namespace fiberio::bench

int main(int argc, char** argv) {
  return fiberio::bench::run_program(argc, argv, fiberio::bench::kUsage,
                                     fiberio::bench::all_workloads);
}
