#include <atomic>
#include <chrono>
#include <cstdint>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <fiberio/fiberio.h>

#include "latency/latency.h"
#include "peers/bare_thread.h"
#include "peers/bare_wakeup.h"
#include "support/placement.h"
#include "support/posix.h"
#include "support/require.h"
#include "workloads/latencies.h"
#include "workloads/subject.h"

namespace fiberio::bench {
namespace {

// Long enough for a worker to stop looking for work and sleep in the kernel.
constexpr std::chrono::microseconds kPause(500);
constexpr std::chrono::microseconds kTimedSleep(100);

class EventBell {
 public:
  void ring() { event_.set(); }
  void wait() { require_ok(event_.wait()); }
  void reset() { event_.reset(); }

 private:
  Event event_;
};

class DescriptorBell {
 public:
  void ring() { event_.signal(); }
  void wait() { require_ok(wait_readable(event_.fd().get())); }
  void reset() { event_.clear(); }

 private:
  EventFd event_;
};

struct FiberTimer {
  static void sleep_for(std::chrono::nanoseconds duration) {
    require_ok(this_fiber::sleep_for(duration));
  }
};

// Times from just before another thread rings the bell until the wait for it has returned.
template <class Bell>
struct BellDriver {
  Figures operator()(auto& /*subject*/, std::int64_t wakeups) const {
    Bell bell;
    std::atomic<std::int64_t> answered = 0;
    std::atomic<Clock::time_point> rung_at = Clock::time_point::max();
    const std::jthread waker([&] {
      pin_thread(Role::driver);
      for (std::int64_t i = 0; i < wakeups; ++i) {
        while (answered < i) std::this_thread::yield();
        std::this_thread::sleep_for(kPause);
        rung_at = Clock::now();
        bell.ring();
      }
    });

    Latencies latencies;
    for (; answered < wakeups; ++answered) {
      bell.wait();
      const auto woken_at = Clock::now();
      latencies.add(woken_at - rung_at.exchange(Clock::time_point::max()));
      bell.reset();
    }
    return latencies.figures();
  }
};

// Times how much longer than asked a short sleep takes.
template <class Timer>
struct SleepDriver {
  Figures operator()(auto& /*subject*/, std::int64_t wakeups) const {
    Timer timer;
    Latencies latencies;
    for (std::int64_t i = 0; i < wakeups; ++i) {
      timer.sleep_for(kPause);
      const auto due = Clock::now() + kTimedSleep;
      timer.sleep_for(kTimedSleep);
      latencies.add(Clock::now() - due);
    }
    return latencies.figures();
  }
};

template <class Driver, class FloorDriver>
Workload wakeup(const std::string& name, const std::string& label,
                std::span<const NamedPolicy> own) {
  std::vector<Contender> contenders = policies_with(own, Driver());
  contenders.push_back(peer<BareThread>(FloorDriver()));
  return {
      .name = "wakeup/" + name,
      .operations = 400,
      .contenders = std::move(contenders),
      .rows = {{label + ", p50", "p50_us", "us", times(1.1, BareThread::kName)},
               {label + ", p99", "p99_us", "us", times(1.25, BareThread::kName)}},
  };
}

}  // namespace

Workload wakeup_from_thread(std::span<const NamedPolicy> own) {
  return wakeup<BellDriver<EventBell>, BellDriver<BareBell>>("thread", "Wakeup from a thread", own);
}

Workload wakeup_by_descriptor(std::span<const NamedPolicy> own) {
  return wakeup<BellDriver<DescriptorBell>, BellDriver<BareBell>>("descriptor",
                                                                  "Wakeup by descriptor", own);
}

Workload wakeup_by_timer(std::span<const NamedPolicy> own) {
  return wakeup<SleepDriver<FiberTimer>, SleepDriver<BareTimer>>("timer", "Wakeup by timer", own);
}

}  // namespace fiberio::bench
