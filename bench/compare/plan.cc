#include "compare/plan.h"

#include <algorithm>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <utility>

#include <absl/strings/str_cat.h>

#include "load/echo_goals.h"
#include "load/own_servers.h"
#include "load/peer_programs.h"
#include "load/server_load.h"
#include "peers/bare_thread.h"
#include "support/placement.h"
#include "workloads/echo_driver.h"
#include "workloads/workloads.h"

namespace fiberio::bench {
namespace {

constexpr const char* kFloor = BareThread::kName;

// One point of a sweep: the first row alone, and of fiberio only the default.
Workload swept(Workload workload) {
  workload.name = "size/" + workload.name;
  workload.rows.resize(1);
  workload.rows.front().label.insert(0, "By size: ");
  workload.rows.front().target.reset();
  workload.most_rounds = 3;
  std::erase_if(workload.contenders, [](const Contender& contender) {
    return contender.name != kDefaultPolicy && contender.name != kFloor &&
           contender.name != "libuv";
  });
  return workload;
}

// 1, 2, 4 and so on, up to all of the CPUs.
std::vector<int> worker_counts() {
  std::vector<int> counts = {1};
  const int most = std::max(2, cpu_count());
  while (counts.back() < most) counts.push_back(std::min(2 * counts.back(), most));
  return counts;
}

std::vector<std::string> moving_contenders() {
  std::vector<std::string> names;
  for (const char* policy : kMovingPolicies)
    names.insert(names.end(), {policy, on_io_uring(policy)});
  return names;
}

// The latencies of light requests. `tail` limits p90 and p99, and `skew` p90 over p50.
std::vector<Row> light_rows(const std::string& label, const std::optional<Target>& tail,
                            const Target& skew) {
  return {{label + ", p50", "p50_us", "us"},
          {label + ", p90", "p90_us", "us", tail},
          {label + ", p99", "p99_us", "us", tail},
          {label + ", p90 over p50", "p90_over_p50", "x", skew}};
}

// For the policies that should keep light requests from noticing a heavy one.
std::vector<Row> unhindered_rows(const std::string& label,
                                 const std::vector<std::string>& policies) {
  return light_rows(label, Target{.at_most = 1, .times = kBestPeer, .policies = policies},
                    {.at_most = 2.5, .policies = policies});
}

class Plan {
 public:
  Plan(const ProgramOptions& options, std::span<const std::string> peer_programs)
      : options_(options), peers_(peer_programs) {
    add_switching();
    add_spawning();
    add_waiting();
    add_echo();
    add_policies();
    add_heavy();
    add_sizes();
    add_with_peers(instructions(), {.work = "instructions"});
    add(ingredients());
  }

  std::vector<Workload> take() { return std::move(workloads_); }

 private:
  // Each run gets a process, so that it starts as a peer program does, and fails alone.
  void add(Workload workload) {
    if (workload.runs == Runs::in_this_process) workload.runs = Runs::in_fresh_processes;
    std::set<std::string> names;
    for (const Contender& contender : workload.contenders) {
      if (!names.insert(contender.name).second) {
        throw std::runtime_error("two contenders are named " + contender.name);
      }
    }
    workloads_.push_back(std::move(workload));
  }

  void add_with_peers(Workload workload, const Job& job) {
    add(peers_.join(std::move(workload), job));
  }

  void add_switching() {
    add_with_peers(yielding(2, Arithmetic::none), {.work = "yield", .size = 2});
    add(predicted_yielding());
    add_with_peers(mixed_yielding(1000), {.work = "yield-mixed", .size = 1000});
  }

  void add_spawning() {
    for (const int workers : worker_counts()) {
      add_with_peers(spawn_and_join(workers), {.work = "spawn", .workers = workers});
    }
    for (const int fibers : {50, 1000, 10'000}) {
      add_with_peers(wave(fibers, 1), {.work = "wave", .size = fibers});
    }
    add_with_peers(deep_wave(1000), {.work = "wave-deep", .size = 1000});
    add_with_peers(wave_with_small_stacks(1000), {.work = "wave", .size = 1000});
    add_with_peers(wave(1000, 2), {.work = "wave", .workers = 2, .size = 1000});
    for (const int workers : worker_counts()) {
      add_with_peers(skynet(workers, options_.breadth_first),
                     {.work = "skynet", .workers = workers});
    }
  }

  void add_waiting() {
    constexpr int kPending = 100'000;
    add_with_peers(channel_round_trip(), {.work = "channel"});
    add_with_peers(channel_across_cores(), {.work = "channel-across", .workers = 2});
    add_with_peers(arm_and_cancel_timeout(kPending), {.work = "timer", .size = kPending});
    add(wakeup_from_thread());
    add(wakeup_by_descriptor());
    // The peers' timers tick in milliseconds, so they get fewer sleeps.
    add_with_peers(wakeup_by_timer(), {.work = "sleep", .operations = 100});
  }

  // The floor runs just before the default policy, since echo's cost drifts from second to second.
  [[nodiscard]] std::vector<Contender> servers(const Job& job,
                                               std::optional<Arrivals> arrivals = {}) const {
    std::vector<Program> programs = fiberio_servers();
    if (job.work == "echo" && job.workers == 1) {
      programs.insert(programs.begin(), floor_server());
      programs.push_back(libuv_server());
    }
    if (job.workers > 1) {
      for (const Program& program : moving_servers_on_io_uring()) programs.push_back(program);
    }
    for (const Program& program : peers_.able_to(job)) programs.push_back(program);

    std::vector<Contender> contenders;
    contenders.reserve(programs.size());
    for (const Program& program : programs)
      contenders.push_back(under_load(program, job, arrivals));
    return contenders;
  }

  static Row cpu_row(std::string label, std::optional<Target> target = std::nullopt) {
    return {std::move(label), kServerCpu, "us/request", std::move(target)};
  }

  [[nodiscard]] Workload echo(int connections, std::optional<Target> target = std::nullopt) const {
    return {.name = absl::StrCat("echo/", connections),
            .operations = kEchoRequests,
            .contenders = servers({.work = "echo", .size = connections}),
            .rows = {cpu_row(absl::StrCat("Echo on ", connections, " connections, CPU"),
                             std::move(target))}};
  }

  void add_echo() {
    for (const EchoGoal& goal : kEchoGoals) add(echo(goal.connections, goal.target()));

    constexpr const char* kNoTimeout = "no-timeout";
    std::vector<Contender> contenders = servers({.work = "echo-timeout", .size = 100});
    contenders.insert(
        contenders.begin(),
        {kNoTimeout, under_load(fiberio_servers().front(), {.work = "echo", .size = 100}).measure});
    add({.name = "echo-timeout",
         .operations = kEchoRequests,
         .contenders = contenders,
         .rows = {cpu_row("Echo with a Timeout on each read, CPU", times(1.03, kNoTimeout))}});

    add({.name = "echo-slow",
         .operations = 300,
         .contenders = servers({.work = "echo", .size = 100}, Arrivals{.per_second = 1000}),
         .rows = {cpu_row("Echo at 1000 requests a second, CPU", times(1.25, kFloor))}});
  }

  void add_policies() {
    Target stealing = times(1, kBestPeer);
    stealing.policies = {"work-stealing"};
    add({.name = "uneven",
         .operations = 5000,
         .contenders =
             servers({.work = "uneven", .workers = 2, .size = 100},
                     Arrivals{.per_second = 10'000, .heavy_every = 100, .heavy_work = kUnevenWork}),
         .rows = {{"Uneven load, 2 workers, p99", "p99_us", "us", stealing},
                  {"Uneven load, 2 workers, p50", "p50_us", "us"}}});
    add({.name = "even",
         .operations = 6000,
         .contenders =
             servers({.work = "echo", .workers = 2, .size = 1000}, Arrivals{.per_second = 20'000}),
         .rows = {cpu_row("Even load, 2 workers, CPU", Target{1, "tokio", moving_contenders()}),
                  {"Even load, 2 workers, busiest thread's share", kBusiestShare, "%"},
                  {"Even load, 2 workers, p99", "p99_us", "us"}}});
    add(fair_turns());
    add(stuck_worker());
  }

  [[nodiscard]] Workload beside_heavy(const std::string& name, const std::string& work,
                                      bool new_connections, std::vector<Row> rows) const {
    constexpr int kLightConnections = 40;
    const Arrivals arrivals = {.per_second = 1000,
                               .new_connections = new_connections,
                               .beside = {.per_second = 16, .connections = 9},
                               .heavy_work = kHeavyWork};
    const Job job = {
        .work = work, .workers = 2, .size = arrivals.beside.connections + kLightConnections};
    return {.name = "heavy/" + name,
            .operations = 1200,
            .contenders = servers(job, arrivals),
            .rows = std::move(rows)};
  }

  void add_heavy() {
    std::vector<std::string> bound = moving_contenders();
    add(beside_heavy("kept", "heavy", false, unhindered_rows("Light beside heavy", bound)));

    // The default policy moves no started fiber, but it may place a new one.
    bound.insert(bound.begin(), {kDefaultPolicy, name_of(Backend::io_uring)});
    add(beside_heavy("new", "heavy", true,
                     unhindered_rows("Light beside heavy, new connections", bound)));

    bound.emplace_back("fd-affinity");
    add(beside_heavy("yielding", "heavy-yielding", false,
                     light_rows("Light beside heavy, maybe_yield", std::nullopt,
                                {.at_most = 4, .policies = bound})));
  }

  void add_sizes() {
    for (int fibers = 10; fibers <= 1'000'000; fibers *= 10) {
      Workload workload = swept(yielding(fibers, Arithmetic::none));
      if (fibers == 1'000'000) workload.most_rounds = 1;
      add(workload);
    }
    for (int timers = 1000; timers <= 1'000'000; timers *= 10) {
      add(swept(arm_and_cancel_timeout(timers)));
    }
    for (const int connections : {100, 1000, 5000, 15'000}) add(swept(echo(connections)));
  }

  const ProgramOptions& options_;
  PeerPrograms peers_;
  std::vector<Workload> workloads_;
};

}  // namespace

std::vector<Workload> plan_comparison(const ProgramOptions& options,
                                      std::span<const std::string> peer_programs) {
  return Plan(options, peer_programs).take();
}

}  // namespace fiberio::bench
