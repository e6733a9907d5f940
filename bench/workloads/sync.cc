#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <thread>

#include "peers/bare_thread.h"
#include "peers/boost_sync.h"
#include "support/require.h"
#include "support/thread_cpu_clock.h"
#include "workloads/channel_driver.h"
#include "workloads/lock_driver.h"
#include "workloads/round_trip_driver.h"
#include "workloads/subject.h"
#include "workloads/workloads.h"

namespace fiberio::bench {
namespace {

constexpr int kCrowd = 8;
constexpr int kCrowdedCapacity = 63;  // Boost.Fiber offers only one less than a power of two.

// The main thread waits for this one, so glibc cannot take its single-threaded shortcut.
struct StdMutex : BareThread {
  static constexpr const char* kName = "std::mutex";
  using Mutex = std::mutex;
};

struct StdSharedMutex : BareThread {
  static constexpr const char* kName = "std::shared_mutex";
  using SharedMutex = std::shared_mutex;
};

template <class Mutex>
struct LockedCounter {
  void count(std::int64_t times) {
    for (std::int64_t i = 0; i < times; ++i) {
      const std::lock_guard lock(mutex);
      ++total;
    }
  }

  Mutex mutex;
  std::int64_t total = 0;
};

struct UncontendedDriver {
  template <class Subject>
  Figures operator()(Subject& /*subject*/, std::int64_t locks) const {
    LockedCounter<typename Subject::Mutex> counter;
    const auto start = Clock::now();
    counter.count(locks);
    return {{kTime, nanoseconds_each(Clock::now() - start, counter.total)}};
  }
};

struct ContendedDriver {
  template <class Subject>
  Figures operator()(Subject& subject, std::int64_t locks) const {
    LockedCounter<typename Subject::Mutex> counter;
    const auto start = Clock::now();
    subject.run_together(kCrowd, [&](int /*fiber*/) { counter.count(locks / kCrowd); });
    const auto elapsed = Clock::now() - start;
    require(counter.total == locks, "a mutex let two fibers in");
    return {{kTime, nanoseconds_each(elapsed, locks)}};
  }
};

struct CrowdedChannelDriver {
  template <class Subject>
  Figures operator()(Subject& subject, std::int64_t items) const {
    constexpr int kSenders = kCrowd / 2;
    const std::int64_t share = items / kSenders;
    typename Subject::Channel channel(kCrowdedCapacity);
    std::atomic<std::int64_t> total = 0;

    const auto start = Clock::now();
    subject.run_together(kCrowd, [&](int fiber) {
      if (fiber < kSenders) {
        for (std::int64_t i = 1; i <= share; ++i) Subject::send(channel, i);
      } else {
        std::int64_t sum = 0;
        for (std::int64_t i = 0; i < share; ++i) sum += Subject::receive(channel);
        total += sum;
      }
    });
    const auto elapsed = Clock::now() - start;
    require(total == kSenders * share * (share + 1) / 2, "a channel lost or doubled an item");
    return {{kTime, nanoseconds_each(elapsed, items)}};
  }
};

// What two workers use while every fiber waits. A thread watches, since a timer would wake one.
double idle_cpu_microseconds() {
  constexpr std::chrono::milliseconds kSettling(20);
  constexpr std::chrono::milliseconds kWatched(50);
  std::array<std::optional<ThreadCpuClock>, 2> clocks;
  Fiberio::run_apart([&](int worker) { clocks[worker].emplace(); });
  const auto used = [&] { return clocks[0]->now() + clocks[1]->now(); };

  std::chrono::duration<double, std::micro> idle{};
  Event watched;
  const std::jthread watcher([&] {
    std::this_thread::sleep_for(kSettling);
    const auto before = used();
    std::this_thread::sleep_for(kWatched);
    idle = used() - before;
    watched.set();
  });
  require_ok(watched.wait());
  return idle.count();
}

// Which scheduler suits Boost.Fiber depends on the work and the machine, so its best one counts.
template <class Driver>
Contender boost_at_its_best(Driver driver) {
  return {BoostSync::kName,
          [driver](std::int64_t operations) {
            const auto time_under = [&](BoostSync::Scheduler scheduler) {
              return drive(BoostSync(scheduler), driver, operations).at(kTime);
            };
            using enum BoostSync::Scheduler;
            return Figures{{kTime, std::min({time_under(round_robin), time_under(shared_work),
                                             time_under(work_stealing)})}};
          },
          Side::peer};
}

template <class Driver>
Workload on_two_workers(const char* name, const char* label, Driver driver) {
  return {
      .name = name,
      .operations = 400'000,
      .contenders = policies_and({boost_at_its_best(driver)}, driver, 2),
      .rows = {time_row(label, times(1, BoostSync::kName))},
      .runs = Runs::in_fresh_processes,  // For Boost.Fiber's work_stealing.
  };
}

template <class Driver>
Workload beside_boost(const char* name, std::int64_t operations, Driver driver, const Row& row) {
  return {
      .name = name,
      .operations = operations,
      .contenders = policies_and({peer<BoostSync>(driver)}, driver),
      .rows = {row},
  };
}

}  // namespace

Workload channel_round_trip() {
  Workload workload = round_trip();
  workload.contenders.push_back(peer<BoostSync>(RoundTripDriver()));
  workload.rows.front().target = times(0.33, kBestPeer);
  return workload;
}

Workload channel_stream() {
  return beside_boost("channel/stream", 1'000'000, StreamDriver(),
                      time_row("Streaming through a channel", times(0.5, kBestPeer)));
}

Workload expired_wait() {
  return beside_boost("channel/expired", 200'000, ExpiredWaitDriver(),
                      time_row("A wait that has already timed out", times(0.5, kBestPeer)));
}

Workload channel_select() {
  constexpr const char* kPlain = "receive";
  Workload workload = {
      .name = "channel/select",
      .operations = 100'000,
      .contenders = policies_and({}, SelectDriver()),
      .rows = {time_row("Round trip, select over 4 channels", times(2, kPlain))},
  };
  workload.contenders.insert(
      workload.contenders.begin(),
      {kPlain, under_policy(built_in(kDefaultPolicy), RoundTripDriver()).measure});
  return workload;
}

Workload channel_across_cores() {
  const AcrossCoresDriver driver;
  const auto with_idle_cpu = [driver](Fiberio& subject, std::int64_t trips) {
    Figures figures = driver(subject, trips);
    figures["idle_cpu_us"] = idle_cpu_microseconds();
    return figures;
  };
  return {
      .name = "channel/across",
      .operations = 4'000,
      .contenders = policies_and({peer<BoostSync>(driver)}, with_idle_cpu, 2),
      .rows = {time_row("Round trip, one fiber on each core", times(0.05, kBestPeer)),
               {.label = "CPU in an idle 50 ms afterwards",
                .figure = "idle_cpu_us",
                .unit = "us",
                .target = Target{.at_most = 0}}},
  };
}

Workload uncontended_mutex() {
  const UncontendedDriver driver;
  return {
      .name = "mutex/uncontended",
      .operations = 2'000'000,
      .contenders = policies_and({peer<StdMutex>(driver), peer<BoostSync>(driver)}, driver),
      .rows = {time_row("Uncontended mutex", times(1, StdMutex::kName))},
  };
}

Workload uncontended_shared_lock() {
  const SharedLockDriver driver;
  return {
      .name = "mutex/shared",
      .operations = 2'000'000,
      .contenders = policies_and({peer<StdSharedMutex>(driver)}, driver),
      .rows = {time_row("Uncontended shared lock", times(1.1, StdSharedMutex::kName))},
  };
}

Workload condition_turns() {
  return beside_boost("condition", 400'000, ConditionDriver(),
                      time_row("A turn under a condition variable", times(0.25, kBestPeer)));
}

Workload contended_mutex() {
  return on_two_workers("mutex/contended", "Contended mutex, 2 workers", ContendedDriver());
}

Workload crowded_channel() {
  return on_two_workers("channel/4-to-4", "Channel, 4 to 4, 2 workers", CrowdedChannelDriver());
}

}  // namespace fiberio::bench
