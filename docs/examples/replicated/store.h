#pragma once

// A key-value store on two machines, which loses nothing if both crash, or if one is gone for good.
// Three rules make it so:
//
// 1. The primary sends an entry only after syncing it. So no crash can take from the primary what
//    the replica has, and the replica's log is always a prefix of the primary's.
// 2. The primary acknowledges a write only after the replica has synced it too.
// 3. Neither shows a reader a value until it is on both disks.
//
// The price is that writes fail while either machine is out of reach. If the logs diverge all the
// same, as when the primary is given an empty disk, it says so and the replica's is left as it is.

#include <chrono>
#include <filesystem>
#include <string>

#include <absl/status/status.h>

#include <fiberio/net/tcp_listener.h>

namespace example::replicated {

struct Settings {
  std::filesystem::path log = "store.log";
  // How long a request to the primary may wait for the replica.
  std::chrono::nanoseconds timeout = std::chrono::seconds(5);
  // Turning either off makes writes faster, and lets a crash lose some that were acknowledged.
  bool sync = true;
  bool wait_for_replica = true;
};

// Each recovers its log, and serves until it is interrupted. `replica` is a HOST:PORT.
absl::Status run_primary(fiberio::TcpListener& listener, const std::string& replica,
                         const Settings& settings);
absl::Status run_replica(fiberio::TcpListener& listener, const Settings& settings);

}  // namespace example::replicated
