#pragma once

// Runs a server on the calling thread and its client on another, and measures the server's CPU.

#include <cstdint>
#include <future>

#include <absl/functional/function_ref.h>

#include "harness/workload.h"
#include "support/placement.h"
#include "support/server_cpu_clock.h"
#include "workloads/subject.h"

namespace fiberio::bench {

inline constexpr const char* kServerCpu = "server_cpu_us";

// `serve` must return once the client has closed its connections.
inline Figures run_with_client(absl::FunctionRef<void()> serve,
                               absl::FunctionRef<Figures(const ServerCpuClock&)> client) {
  const ServerCpuClock clock;
  auto figures = std::async(std::launch::async, [&] {
    pin_thread(Role::driver);
    return client(clock);
  });
  serve();
  return figures.get();
}

// For the client's thread. `load` has the server do that many operations.
inline Figures measure_server(const ServerCpuClock& server, std::int64_t operations,
                              absl::FunctionRef<void()> load) {
  const auto start = Clock::now();
  const auto cpu_at_start = server.now();
  load();
  const auto cpu = server.now() - cpu_at_start;
  return {{kTime, nanoseconds_each(Clock::now() - start, operations)},
          {kServerCpu, nanoseconds_each(cpu, operations) / 1000}};
}

}  // namespace fiberio::bench
