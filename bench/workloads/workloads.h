#pragma once

// bench/README.md gives the method of each.

#include <cstddef>
#include <vector>

#include <absl/status/status.h>

#include "harness/workload.h"
#include "latency/latency.h"

namespace fiberio::bench {

Workload yielding(int fibers, Arithmetic arithmetic);
Workload mixed_yielding(int fibers);
Workload predicted_yielding();
Workload maybe_yielding();
Workload instructions();
Workload ingredients();
Workload spawn_and_join(int workers);
Workload wave(int fibers, int workers);
Workload deep_wave(int fibers);
Workload wave_with_small_stacks(int fibers);
Workload scope_of_children();
std::vector<Workload> context_workloads();
Workload generator_value();
std::vector<Workload> coroutine_workloads();
Workload channel_round_trip();
Workload channel_stream();
Workload channel_select();
std::vector<Workload> select_workloads();
std::vector<Workload> fan_out_workloads();
Workload expired_wait();
Workload channel_across_cores();
Workload uncontended_mutex();
Workload uncontended_shared_lock();
Workload condition_turns();
Workload contended_mutex();
Workload crowded_channel();
Workload arm_and_cancel();
Workload arm_and_cancel_timeout(int pending);
Workload dispatch();
Workload stuck_worker();
Workload fair_turns();
Workload shares_of_cpu(int workers);
Workload deadlines_under_overload();
Workload echo_on_epoll(int connections);
Workload echo_on_io_uring(int connections);
Workload udp_echo_in_batches(Backend backend, std::size_t in_flight);
Workload udp_echo_singly(Backend backend);
std::vector<Workload> socket_calls();
std::vector<Workload> callback_calls();
std::vector<Workload> process_calls();
Workload pipelined_kv();
Workload proxy_backpressure();
Workload parked(int fibers);
Workload skynet(int workers, bool with_breadth_first);
// Each operation is one seed. The figure "rate" is seeds a second.
Contender exploring_seeds_of(absl::Status (*body)());
Workload exploring();
std::vector<Workload> simulated_hosts();
Workload tracing(bool through_channel);
Workload dumping(int fibers);
Workload linked_size();

}  // namespace fiberio::bench
