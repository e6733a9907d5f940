#include <uv.h>

#include <chrono>
#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include <fiberio/fiberio.h>

#include "peers/bare_thread.h"
#include "support/quantile.h"
#include "support/require.h"
#include "workloads/subject.h"
#include "workloads/timer_driver.h"
#include "workloads/workloads.h"

namespace fiberio::bench {
namespace {

constexpr std::int64_t kFewTimers = 100'000;
constexpr std::int64_t kManyTimers = 1'000'000;

void never() { fail("a timer fired during the run"); }

class FiberioTimers {
 public:
  void add_pending(Delay delay) { pending_.push_back(call_after(runtime_, delay, never)); }
  void arm_and_cancel(Delay delay) { const Timer timer = call_after(runtime_, delay, never); }

 private:
  Runtime& runtime_ = Runtime::current();
  std::vector<Timer> pending_;
};

struct Libuv : BareThread {
  static constexpr const char* kName = "libuv";
};

// In its best form: one handle serves every arming, so nothing is allocated or closed.
class LibuvTimers {
 public:
  LibuvTimers() {
    require(uv_loop_init(&loop_) == 0, "uv_loop_init failed");
    make_timer();
  }
  LibuvTimers(const LibuvTimers&) = delete;
  LibuvTimers& operator=(const LibuvTimers&) = delete;
  ~LibuvTimers() {
    for (uv_timer_t& timer : timers_) uv_close(reinterpret_cast<uv_handle_t*>(&timer), nullptr);
    uv_run(&loop_, UV_RUN_DEFAULT);
    uv_loop_close(&loop_);
  }

  void add_pending(Delay delay) { start(make_timer(), delay); }
  void arm_and_cancel(Delay delay) {
    start(timers_.front(), delay);
    uv_timer_stop(&timers_.front());
  }

 private:
  uv_timer_t& make_timer() {
    uv_timer_init(&loop_, &timers_.emplace_back());
    return timers_.back();
  }
  static void start(uv_timer_t& timer, Delay delay) {
    uv_timer_start(&timer, [](uv_timer_t* /*timer*/) { never(); }, delay.count(), 0);
  }

  uv_loop_t loop_ = {};
  std::deque<uv_timer_t> timers_;
};

template <class Timers>
struct GrowthDriver {
  Figures operator()(auto& /*subject*/, std::int64_t armings) const {
    TimerLoad<Timers> load(armings);
    const double few = load.time_armings(kFewTimers);
    const double many = load.time_armings(kManyTimers);
    return {{kTime, few}, {"ns_with_many", many}, {"growth", many / few}};
  }
};

// A Timeout reaches the wheel only when a wait parks under it. So this hands a turn back and forth
// between two fibers, with and without a Timeout around each wait of one, and takes the difference.
struct TimeoutDriver {
  static constexpr std::size_t kSliceLength = 1000;  // Short, so that a slow phase hits both alike.

  std::int64_t pending;

  Figures operator()(Fiberio& /*subject*/, std::int64_t armings) const {
    TimerLoad<FiberioTimers> load(armings);
    const double by_callback = load.time_armings(pending);

    Semaphore there(0);
    Semaphore back(0);
    const Fiber<> partner = spawn([&] {
      while (there.acquire().ok()) back.release();
    });
    const auto wait = [&](Delay /*delay*/) {
      there.release();
      require_ok(back.acquire());
    };

    std::vector<double> parked;
    for (auto rest = load.delays(); rest.size() >= kSliceLength;
         rest = rest.subspan(kSliceLength)) {
      const auto slice = rest.first(kSliceLength);
      const double without = time_each(slice, wait);
      const double with = time_each(slice, [&](Delay delay) {
        const Timeout timeout(delay);
        wait(delay);
      });
      parked.push_back(with - without);
    }
    const double unused =
        time_each(load.delays(), [](Delay delay) { const Timeout timeout(delay); });
    return {{kTime, quantile(parked, 0.5)}, {"unused_ns", unused}, {"callback_ns", by_callback}};
  }
};

}  // namespace

Workload arm_and_cancel() {
  return {
      .name = "timer",
      .operations = 300'000,
      .contenders =
          policies_and({peer<Libuv>(GrowthDriver<LibuvTimers>())}, GrowthDriver<FiberioTimers>()),
      .rows = {{.label = "Arm and cancel, 100k pending",
                .figure = kTime,
                .unit = "ns",
                .target = Target{.at_most = 1, .times = Libuv::kName}},
               {.label = "Arm and cancel, 1M pending", .figure = "ns_with_many", .unit = "ns"},
               {.label = "Arm and cancel, 1M over 100k",
                .figure = "growth",
                .unit = "x",
                .target = Target{.at_most = 2}}},
  };
}

Workload arm_and_cancel_timeout(int pending) {
  const std::string count = std::to_string(pending);
  return {
      .name = "timeout/" + count,
      .operations = 200'000,
      .contenders =
          policies_and({peer<Libuv>(ArmingDriver<LibuvTimers>{pending})}, TimeoutDriver{pending}),
      .rows = {time_row("Timeout that a wait parks under, " + count + " pending",
                        times(0.4, kBestPeer)),
               {.label = "Timeout with no wait, " + count + " pending",
                .figure = "unused_ns",
                .unit = "ns"},
               {.label = "call_after and cancel, " + count + " pending",
                .figure = "callback_ns",
                .unit = "ns"}},
  };
}

}  // namespace fiberio::bench
