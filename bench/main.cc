#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "io/io.h"
#include "latency/latency.h"
#include "load/echo_goals.h"
#include "load/own_servers.h"
#include "program/program.h"
#include "support/require.h"
#include "workloads/workloads.h"

namespace fiberio::bench {
namespace {

constexpr const char* kUsage = R"(Usage: ./run bench [all | clients | FAMILY...] [flags]
Measures context-switch and wakeup latency for each policy, beside the bare floors.
With "all", measures everything else too, beside Boost.Fiber and libuv.
With "clients", measures fiberio::hooks instead, under real clients and servers.
)";

struct Family {
  std::string name;
  std::vector<Workload> workloads;
};

std::vector<Workload> echo_workloads() {
  std::vector<Workload> workloads = {echo_on_epoll(100), echo_on_io_uring(100)};
  for (const EchoGoal& goal : kEchoGoals) workloads.push_back(echo_on_each_backend(goal));
  return workloads;
}

std::vector<Workload> memory_workloads(const ProgramOptions& options) {
  std::vector<Workload> workloads = idle_workloads();
#ifdef HAVE_TLS
  workloads.push_back(idle_tls_connections());
#endif
  workloads.insert(workloads.end(), {parked(options.parked), linked_size()});
  return workloads;
}

std::vector<Workload> call_workloads() {
  std::vector<Workload> workloads = socket_calls();
  for (const Workload& workload : callback_calls()) workloads.push_back(workload);
  for (const Workload& workload : process_calls()) workloads.push_back(workload);
  return workloads;
}

std::vector<Family> families(const ProgramOptions& options) {
  return {
      {"yield",
       {yielding(2, Arithmetic::none), yielding(2, Arithmetic::floating_point),
        yielding(1000, Arithmetic::none), yielding(1000, Arithmetic::floating_point),
        maybe_yielding()}},
      {"instructions", {instructions()}},
      {"spawn",
       {spawn_and_join(1), wave(50, 1), wave(1000, 1), wave(10'000, 1), deep_wave(1000),
        wave_with_small_stacks(1000), wave(1000, 2), scope_of_children(),
        skynet(1, options.breadth_first), skynet(2, options.breadth_first)}},
      {"context", context_workloads()},
      {"generator", {generator_value()}},
      {"coroutines", coroutine_workloads()},
      {"channel",
       {channel_round_trip(), channel_stream(), channel_select(), expired_wait(),
        crowded_channel()}},
      {"select", select_workloads()},
      {"fan-out", fan_out_workloads()},
      {"mutex",
       {uncontended_mutex(), uncontended_shared_lock(), condition_turns(), contended_mutex()}},
      {"timer", {arm_and_cancel()}},
      {"dispatch", {dispatch()}},
      {"wakeup", {wakeup_from_thread(), wakeup_by_descriptor(), wakeup_by_timer()}},
      {"echo", echo_workloads()},
      {"file", file_workloads()},
      {"copy", copy_workloads()},
      {"send_file", send_file_workloads()},
      {"serve", {one_request_connections()}},
#ifdef HAVE_TLS
      {"tls", tls_workloads()},
#endif
      {"udp",
       {udp_echo_in_batches(Backend::epoll, 64), udp_echo_in_batches(Backend::io_uring, 64),
        udp_echo_in_batches(Backend::epoll, 1), udp_echo_in_batches(Backend::io_uring, 1),
        udp_echo_singly(Backend::epoll), udp_echo_singly(Backend::io_uring)}},
      {"calls", call_workloads()},
      {"servers", {pipelined_kv(), proxy_backpressure()}},
      {"memory", memory_workloads(options)},
      {"tools", {exploring(), tracing(false), tracing(true), dumping(100'000)}},
      {"hosts", simulated_hosts()},
      {"fairness",
       {stuck_worker(), shares_of_cpu(1), shares_of_cpu(2), deadlines_under_overload()}},
  };
}

// In lines short enough for a terminal.
std::string list_families() {
  constexpr std::size_t kEachLine = 8;
  const std::vector<Family> known = families({});
  std::string text = "The families are:";
  for (std::size_t i = 0; i < known.size(); ++i) {
    absl::StrAppend(&text, i % kEachLine == 0 ? "\n  " : " ", known[i].name);
  }
  return text;
}

// These flags choose or change runs of any family, so with no family named they mean "all".
bool reaches_every_family(const std::string& flag) {
  return absl::StartsWith(flag, "--benchmark_filter") ||
         absl::StartsWith(flag, "--benchmark_list_tests") || absl::StartsWith(flag, "--parked") ||
         absl::StartsWith(flag, "--breadth_first");
}

std::vector<Workload> chosen_workloads(const ProgramOptions& options) {
  std::vector<std::string> names = options.arguments;
  if (names.empty()) {
    if (std::ranges::none_of(options.command_line, reaches_every_family)) {
      return latency_workloads();
    }
    names = {"all"};
  }

  const std::vector<Family> known = families(options);
  for (std::string& name : names) {
    absl::AsciiStrToLower(&name);
    if (name == "all" || std::ranges::count(known, name, &Family::name) > 0) continue;
    fail(absl::StrCat("unknown family '", name,
                      "'; give a family or \"all\", or \"clients\" first. ", list_families()));
  }

  std::vector<Workload> workloads;
  for (const Family& family : known) {
    if (std::ranges::count(names, "all") + std::ranges::count(names, family.name) == 0) continue;
    workloads.insert(workloads.end(), family.workloads.begin(), family.workloads.end());
  }
  return workloads;
}

}  // namespace
}  // namespace fiberio::bench

int main(int argc, char** argv) {
  namespace bench = fiberio::bench;
  if (bench::serve_if_asked(argc, argv)) return 0;
  return bench::run_program(argc, argv, bench::kUsage + bench::list_families() + "\n",
                            bench::chosen_workloads);
}
