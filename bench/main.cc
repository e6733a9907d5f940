#include <vector>

#include "harness/program.h"
#include "workloads/workloads.h"

namespace fiberio::bench {
namespace {

std::vector<Workload> all_workloads(const Options& options) {
  return {
      yielding(2, Arithmetic::none),
      yielding(2, Arithmetic::floating_point),
      yielding(1000, Arithmetic::none),
      yielding(1000, Arithmetic::floating_point),
      instructions(),
      spawn_and_join(1),
      wave(50, 1),
      wave(1000, 1),
      wave(10'000, 1),
      deep_wave(1000),
      wave_with_small_stacks(1000),
      wave(1000, 2),
      scope_of_children(),
      generator_value(),
      channel_round_trip(),
      channel_stream(),
      channel_select(),
      expired_wait(),
      uncontended_mutex(),
      uncontended_shared_lock(),
      condition_turns(),
      contended_mutex(),
      crowded_channel(),
      arm_and_cancel(),
      dispatch(),
      wakeup_from_thread(),
      wakeup_by_descriptor(),
      wakeup_by_timer(),
      stuck_worker(),
      echo_on_epoll(100),
      echo_on_io_uring(100),
      random_reads_on_io_uring(),
      random_reads_on_epoll(),
      pipelined_kv(),
      proxy_backpressure(),
      idle_connections(15'000),
      parked(options.parked),
      skynet(1, options.breadth_first),
      skynet(2, options.breadth_first),
      exploring(),
      tracing(false),
      tracing(true),
      dumping(100'000),
      linked_size(),
  };
}

}  // namespace
}  // namespace fiberio::bench

int main(int argc, char** argv) {
  return fiberio::bench::run_program(argc, argv, fiberio::bench::all_workloads);
}
