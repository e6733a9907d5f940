#pragma once

// Each of fiberio's I/O calls beside the syscalls that do the same work, on both back ends.
// bench/README.md gives the method of each.

#include <vector>

#include "harness/workload.h"

namespace fiberio::bench {

std::vector<Workload> file_workloads();
std::vector<Workload> copy_workloads();
std::vector<Workload> send_file_workloads();
Workload one_request_connections();

// These two give none in a build without TLS.
std::vector<Workload> tls_workloads();
std::vector<Workload> tls_memory_workloads();

}  // namespace fiberio::bench
