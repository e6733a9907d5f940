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
std::vector<Workload> idle_workloads();

#ifdef HAVE_TLS
std::vector<Workload> tls_workloads();
Workload idle_tls_connections();
#endif

}  // namespace fiberio::bench
