#pragma once

// fiberio, libuv and the floor serve from a second process of this program, as the peer programs
// do, so that one client and one CPU clock measure them all.

#include <array>
#include <string>
#include <vector>

#include <fiberio/runtime/backend.h>

#include "load/peer_programs.h"

namespace fiberio::bench {

// The policies that take work away from a busy worker, and a contender's name for one on io_uring.
inline constexpr std::array kMovingPolicies = {"fifo", "work-stealing"};
inline std::string on_io_uring(const std::string& policy) { return policy + "-io_uring"; }

// Each policy from the default on, and io_uring too with --backend=both.
std::vector<Program> fiberio_servers();
// With --backend=both, each of kMovingPolicies on io_uring.
std::vector<Program> moving_servers_on_io_uring();
// The default policy, under the name of the back end.
Program default_server(Backend backend);
Program floor_server();
Program libuv_server();

// main calls this first. If this is that second process, it serves and then returns true.
bool serve_if_asked(int argc, char** argv);

}  // namespace fiberio::bench
