#pragma once

#include <cstdint>

#include "harness/workload.h"
#include "workloads/echo_client.h"
#include "workloads/server_driver.h"

namespace fiberio::bench {

inline constexpr std::int64_t kEchoRequests = 30'000;

inline Figures measure_cpu(EchoClient& client, std::int64_t requests,
                           const ServerCpuClock& server) {
  return measure_server(server, requests, [&] { client.exchange(requests); });
}

// Runs a Server on the subject's thread, and `measure` on the client's, after a warm-up.
template <class Server, auto measure = measure_cpu>
struct EchoDriver {
  static constexpr std::int64_t kWarmUpRequestsPerConnection = 20;

  int connections;
  EchoClient::Mode mode = EchoClient::Mode::echoed;

  Figures operator()(auto& /*subject*/, std::int64_t requests) const { return (*this)(requests); }

  Figures operator()(std::int64_t requests) const {
    const std::int64_t warm_up = kWarmUpRequestsPerConnection * connections;
    const bool reconnects = mode == EchoClient::Mode::connection_per_request;
    const int accepts = reconnects ? static_cast<int>(warm_up + requests) : connections;
    Server server(any_loopback_port());
    const auto load = [&, address = server.address()](const ServerCpuClock& clock) {
      EchoClient client(address, connections, mode);
      client.exchange(warm_up);
      return measure(client, requests, clock);
    };
    return run_with_client([&] { server.serve(accepts); }, load);
  }
};

}  // namespace fiberio::bench
