#pragma once

#include <chrono>
#include <cstdint>

#include "workloads/echo_client.h"
#include "workloads/latencies.h"

namespace fiberio::bench {

// Heavy requests that come at even intervals, on connections that carry nothing else.
struct HeavyArrivals {
  double per_second = 0;
  int connections = 0;  // The client's first ones.
};

struct Arrivals {
  double per_second = 0;
  int heavy_every = 0;           // 0: none of these is heavy.
  bool new_connections = false;  // Whether each of these opens a connection of its own.
  HeavyArrivals beside = {};     // Further requests, for as long as these go on.
  std::chrono::milliseconds heavy_work = {};  // The least that a heavy request must take.
};

// Sends requests at random times that are the same in every run, each on the connection that has
// been idle longest, whether or not earlier ones have been answered. It sleeps in between.
//
// Returns the latencies of the light requests, from when each was due rather than sent: a server
// that holds up the client is charged for it.
Latencies run_open_loop(EchoClient& client, std::int64_t requests, Arrivals arrivals);

}  // namespace fiberio::bench
