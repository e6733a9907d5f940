#include <cstdint>
#include <string>
#include <vector>

#include <fiberio/fiberio.h>

#include "peers/bare_echo_server.h"
#include "peers/bare_thread.h"
#include "support/call_counter.h"
#include "support/require.h"
#include "workloads/echo_driver.h"
#include "workloads/fiber_echo_server.h"
#include "workloads/subject.h"
#include "workloads/workloads.h"

#ifdef HAVE_LIBURING
#include "peers/bare_ring_echo.h"
#endif

namespace fiberio::bench {
namespace {

template <Backend backend>
Figures measure_cpu_and_calls(EchoClient& client, std::int64_t requests,
                              const ServerCpuClock& server) {
  Figures figures;
  const CallCounts calls =
      count_other_threads_calls([&] { figures = measure_cpu(client, requests, server); });
  // One entry into a ring can serve every connection once.
  const std::int64_t fewest =
      backend == Backend::epoll ? 2 * requests : requests / client.connections();
  require(calls.syscalls >= fewest, "the server's syscalls bypass the counter");
  figures["syscalls"] = static_cast<double>(calls.syscalls) / static_cast<double>(requests);
  figures["allocations"] = static_cast<double>(calls.allocations) / static_cast<double>(requests);
  return figures;
}

template <class Server>
using EpollDriver = EchoDriver<Server, measure_cpu_and_calls<Backend::epoll>>;
template <class Server>
using RingDriver = EchoDriver<Server, measure_cpu_and_calls<Backend::io_uring>>;

std::vector<Row> echo_rows(Backend backend, int connections, double most_syscalls) {
  const std::string label =
      "Echo on " + std::to_string(connections) + ", " + name_of(backend) + ", ";
  return {{.label = label + "CPU", .figure = kServerCpu, .unit = "us/request"},
          {.label = label + "syscalls",
           .figure = "syscalls",
           .unit = "/request",
           .target = Target{.at_most = most_syscalls}},
          {.label = label + "allocations",
           .figure = "allocations",
           .unit = "/request",
           .target = Target{.at_most = 0}}};
}

}  // namespace

Workload echo_on_epoll(int connections) {
  return {
      .name = "echo/epoll/" + std::to_string(connections),
      .operations = kEchoRequests,
      .contenders = policies_and({peer<BareThread>(EpollDriver<BareEchoServer>{connections})},
                                 EpollDriver<FiberEchoServer<>>{connections}, 1, Backend::epoll),
      .rows = echo_rows(Backend::epoll, connections, 2.1),
  };
}

Workload echo_on_io_uring(int connections) {
  Workload workload = {
      .name = "echo/io_uring/" + std::to_string(connections),
      .operations = kEchoRequests,
      .contenders = {},
      .rows = echo_rows(Backend::io_uring, connections, 0.1),
  };
  workload.rows.front().target = Target{.at_most = 1.05, .times = BareThread::kName};
#ifdef HAVE_LIBURING
  if (!check_backend(Backend::io_uring).ok()) return workload;
  Contender multishot = peer<BareThread>(RingDriver<MultishotEchoServer>{connections});
  multishot.name = "multishot";
  workload.contenders =
      policies_and({peer<BareThread>(RingDriver<RingEchoServer>{connections}), multishot},
                   RingDriver<FiberEchoServer<>>{connections}, 1, Backend::io_uring);
#endif
  return workload;
}

}  // namespace fiberio::bench
