#pragma once

// fiberio, libuv and the floor serve from a second process of this program, as the peer programs
// do, so that one client and one CPU clock measure them all.

#include <array>
#include <span>
#include <string>
#include <vector>

#include "compare/peer_programs.h"

namespace fiberio::bench {

inline constexpr const char* kServeCommand = "serve";

// The policies that take work away from a busy worker, and a contender's name for one on io_uring.
inline constexpr std::array kMovingPolicies = {"fifo", "work-stealing"};
inline std::string on_io_uring(const std::string& policy) { return policy + "-io_uring"; }

// Each policy from the default on, and io_uring too with --backend=both.
std::vector<Program> fiberio_servers();
// With --backend=both, each of kMovingPolicies on io_uring.
std::vector<Program> moving_servers_on_io_uring();
Program floor_server();
Program libuv_server();

// That second process, given the words after kServeCommand.
void serve(std::span<char* const> words);

}  // namespace fiberio::bench
