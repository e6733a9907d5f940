// co_await on a Future beside a fiber's get, and sync_wait beside a bridge through a Promise.

#include "support/coroutines.h"

#include <cstdint>
#include <exception>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include <fiberio/fiberio.h>

#include "support/posix.h"
#include "workloads/call_driver.h"
#include "workloads/workloads.h"

namespace fiberio::bench {
namespace {

using test::Eager;
using test::Lazy;

// A fiber that keeps each promise that it is sent.
class Responder {
 public:
  Future<int> ask() {
    Promise<int> promise;
    Future<int> future = promise.get_future();
    require_ok(requests_.send(std::move(promise)));
    return future;
  }

 private:
  void respond() {
    while (true) {
      absl::StatusOr<Promise<int>> request = requests_.receive();
      if (!request.ok()) return;
      request->set_value(1);
    }
  }

  Channel<Promise<int>> requests_{1};
  Fiber<> fiber_ = spawn([this] { respond(); });
};

Lazy<int> ask_repeatedly(Responder& responder, std::int64_t times) {
  int sum = 0;
  for (std::int64_t i = 0; i < times; ++i) sum += require_ok(co_await responder.ask());
  co_return sum;
}

Eager forward_to(Promise<int> promise, Lazy<int> task) {
  try {
    promise.set_value(co_await std::move(task));
  } catch (...) {
    promise.set_exception(std::current_exception());
  }
}

// What a program would write if it had no sync_wait.
int bridge(Lazy<int> task) {
  Promise<int> promise;
  Future<int> future = promise.get_future();
  forward_to(std::move(promise), std::move(task));
  return require_ok(future.get());
}

int wait_directly(Lazy<int> task) { return sync_wait(std::move(task)); }

double time_co_await(std::int64_t trips) {
  Responder responder;
  return cpu_time_each(trips, [&] {
    require(bridge(ask_repeatedly(responder, trips)) == trips, "an answer is missing");
  });
}

double time_get(std::int64_t trips) {
  Responder responder;
  return cpu_time_each(trips, [&] {
    for (std::int64_t i = 0; i < trips; ++i) require_ok(responder.ask().get());
  });
}

CallDriver tasks_through(int (*wait)(Lazy<int>), int trips_each) {
  return {[=](std::int64_t tasks) {
    Responder responder;
    return cpu_time_each(tasks, [&] {
      for (std::int64_t i = 0; i < tasks; ++i) {
        require(wait(ask_repeatedly(responder, trips_each)) == trips_each, "an answer is missing");
      }
    });
  }};
}

Eager await_and_count_down(Future<> future, WaitGroup& unfinished) {
  require_ok(co_await std::move(future));
  unfinished.done();
}

// Each waiter has a promise of its own, which is counted.
struct WaitingDriver {
  Figures operator()(auto& /*subject*/, std::int64_t count) const {
    const auto footprint = [] {
      return bytes_in("/proc/self/status", "VmRSS:") + bytes_in("/proc/self/status", "VmPTE:");
    };
    if (!as_coroutines) require_room_for_fibers(count);
    WaitGroup unstarted(as_coroutines ? 0 : count);
    WaitGroup unfinished(count);
    const std::int64_t before = footprint();
    const auto start = Clock::now();
    std::vector<Promise<>> promises(count);
    for (Promise<>& promise : promises) {
      if (as_coroutines) {
        await_and_count_down(promise.get_future(), unfinished);
        continue;
      }
      spawn([&, future = promise.get_future()]() mutable {
        unstarted.done();
        require_ok(future.get());
        unfinished.done();
      }).detach();
    }
    require_ok(unstarted.wait());
    const std::int64_t growth = footprint() - before;
    for (Promise<>& promise : promises) promise.set_value();
    require_ok(unfinished.wait());
    return {{kTime, nanoseconds_each(Clock::now() - start, count)},
            {"bytes", static_cast<double>(growth) / static_cast<double>(count)}};
  }

  bool as_coroutines;
};

Contender on_one_worker(const char* name, Side side, const auto& driver) {
  const auto measure = [driver](std::int64_t operations) {
    return drive(Fiberio(built_in(kDefaultPolicy), 1), driver, operations);
  };
  return {name, measure, side};
}

Workload beside(const std::string& name, std::int64_t operations, Row row, const auto& own,
                const char* rival_name, const auto& rival) {
  return {.name = "coroutines/" + name,
          .operations = operations,
          .contenders = {on_one_worker(kDefaultPolicy, Side::fiberio, own),
                         on_one_worker(rival_name, Side::yardstick, rival)},
          .rows = {std::move(row)}};
}

}  // namespace

std::vector<Workload> coroutine_workloads() {
  Workload waiting =
      beside("suspended", 20'000, {"Suspended coroutine", "bytes", "bytes", times(0.15, "fiber")},
             WaitingDriver{true}, "fiber", WaitingDriver{false});
  waiting.runs = Runs::once_in_a_fresh_process;
  return {
      beside("round_trip", 100'000, time_row("co_await, round trip, CPU", times(2, "fiber")),
             CallDriver{time_co_await}, "fiber", CallDriver{time_get}),
      beside("sync_wait/0", 200'000, time_row("sync_wait, no suspension, CPU", times(1, "bridge")),
             tasks_through(wait_directly, 0), "bridge", tasks_through(bridge, 0)),
      beside("sync_wait/1", 100'000,
             time_row("sync_wait, one suspension, CPU", times(1.25, "bridge")),
             tasks_through(wait_directly, 1), "bridge", tasks_through(bridge, 1)),
      waiting,
  };
}

}  // namespace fiberio::bench
