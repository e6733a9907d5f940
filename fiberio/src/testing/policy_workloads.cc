#include "testing/policy_workloads.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include <fiberio/net/unix_socket.h>
#include <fiberio/runtime/pin.h>
#include <fiberio/runtime/scope.h>
#include <fiberio/runtime/this_fiber.h>
#include <fiberio/runtime/timeout.h>
#include <fiberio/sync/event.h>
#include <fiberio/sync/mutex.h>
#include <fiberio/sync/semaphore.h>

#include "runtime/runtime_state.h"

namespace fiberio::detail {
namespace {

using std::chrono::hours;
using std::chrono::microseconds;
using std::chrono::milliseconds;

constexpr int kCrowd = 24;

// Options that differ from fiber to fiber.
SpawnOptions varied(PolicyTrial& trial, int index) {
  constexpr int kPriorities = 3;
  constexpr int kMostGroups = 4;
  return {.priority = index % kPriorities,
          .group = index % std::min(trial.auditor().groups(), kMostGroups)};
}

// Runs body(index) on `count` fibers, which the caller spawns, and joins them.
template <class Body>
void run_fibers(PolicyTrial& trial, int count, Body body) {
  std::vector<Fiber<>> fibers;
  fibers.reserve(count);
  for (int index = 0; index < count; ++index) {
    fibers.push_back(trial.runtime().spawn(varied(trial, index), [&body, index] { body(index); }));
  }
  for (Fiber<>& fiber : fibers) fiber.join();
}

// Does so for a lone fiber, whose every wakeup finds the workers idle, and then for a crowd.
template <class Body>
void run_alone_then_in_a_crowd(PolicyTrial& trial, Body body) {
  trial.try_to_reach_rest();
  run_fibers(trial, 1, body);
  trial.runtime().run([&] { run_fibers(trial, kCrowd, body); });
}

void yield_times(int count) {
  for (int turn = 0; turn < count; ++turn) this_fiber::yield();
}

// Enough times for a policy that deals fibers to the workers in turn to go round.
int rounds(PolicyTrial& trial) { return trial.workers() + 2; }

void spawns(PolicyTrial& trial) {
  const auto nothing = [](int /*index*/) {};
  for (int round = 0; round < rounds(trial); ++round) run_alone_then_in_a_crowd(trial, nothing);
  run_fibers(trial, kCrowd, nothing);
}

void yields(PolicyTrial& trial) {
  run_alone_then_in_a_crowd(trial, [&](int index) {
    yield_times(4);
    const SpawnOptions next = varied(trial, index + 1);
    this_fiber::set_priority(*next.priority);
    this_fiber::set_group(*next.group);
    yield_times(4);
  });
}

void fork_and_join(PolicyTrial& trial, int depth) {
  if (depth > 0) run_fibers(trial, 2, [&](int /*index*/) { fork_and_join(trial, depth - 1); });
}

void joins(PolicyTrial& trial) {
  trial.runtime().run([&] { fork_and_join(trial, 6); });
  // The child may have started or finished by now, on this worker or another.
  run_alone_then_in_a_crowd(trial, [](int index) {
    Fiber<> child = spawn([] { yield_times(2); });
    yield_times(index % 3);
    child.join();
  });
}

// The child has left the queue for another worker, but has yet to start.
void late_joins(PolicyTrial& trial) {
  if (trial.workers() == 1) return;
  trial.auditor().set_start_delay(milliseconds(2));
  trial.runtime().run([&] {
    for (int round = 0; round < rounds(trial); ++round) {
      Fiber<> child = spawn([] {});
      PolicyTrial::wait_briefly_for([&] { return trial.auditor().snapshot().queued == 0; });
      child.join();
    }
  });
  trial.auditor().set_start_delay({});
}

void timers(PolicyTrial& trial) {
  run_alone_then_in_a_crowd(trial, [](int index) {
    this_fiber::sleep_for(microseconds(200 + (20 * index))).IgnoreError();
    const Timeout timeout(microseconds(500 + (50 * index)));
    with_scope([](Scope& scope) {  // Its child starts with a deadline.
      scope.spawn([] { return this_fiber::sleep_for(hours(1)); });
      yield_times(2);
    })
        .IgnoreError();
    yield_times(2);  // Now the deadline has passed.
  });
}

void echo(Stream& stream) { copy(stream, stream).IgnoreError(); }

void call(Stream& stream) {
  std::array<char, 1> reply = {};
  if (stream.write_all("x").ok()) stream.read(reply).IgnoreError();
}

void io(PolicyTrial& trial) {
  const auto converse = [&](int index, bool from_rest) {
    std::pair<UnixStream, UnixStream> ends = UnixStream::pair().value();
    UnixStream& server = ends.second;
    SpawnOptions options = varied(trial, index);
    if (index % 2 == 0) options.fd = server.fd();
    const Fiber<> echoer = trial.runtime().spawn(options, [&] { echo(server); });
    for (int message = 0; message < 3; ++message) {
      if (from_rest) trial.try_to_reach_rest();
      call(ends.first);
    }
  };
  for (int round = 0; round < rounds(trial); ++round) converse(round, true);
  run_fibers(trial, kCrowd / 2, [&](int index) { converse(index, false); });
}

void wakeups_from_outside(PolicyTrial& trial) {
  Semaphore permits(0);
  Semaphore receipts(0);
  std::vector<Fiber<>> waiters(rounds(trial));
  for (int index = 0; index < rounds(trial); ++index) {
    waiters[index] = trial.runtime().spawn(varied(trial, index), [&] {
      while (permits.acquire().ok()) receipts.release();
    });
  }
  for (int round = 0; round < rounds(trial); ++round) {
    trial.try_to_reach_rest();
    permits.release();
    receipts.acquire().IgnoreError();
  }
}

void wakeups_among_fibers(PolicyTrial& trial) {
  Mutex mutex;
  Event everyone;
  run_fibers(trial, kCrowd + 1, [&](int index) {
    index == kCrowd ? everyone.set() : everyone.wait().IgnoreError();
    for (int turn = 0; turn < 3; ++turn) {
      const std::lock_guard lock(mutex);
      this_fiber::yield();
    }
  });
}

void pins(PolicyTrial& trial) {
  const auto wait_in_each_way = [] {
    yield_times(2);
    this_fiber::sleep_for(microseconds(100)).IgnoreError();
    spawn([] {}).join();
  };
  run_alone_then_in_a_crowd(trial, [&](int index) {
    SpawnOptions options = varied(trial, index);
    options.worker = (index + 1) % trial.workers();
    spawn(options, wait_in_each_way).join();
    this_fiber::move_to(*options.worker).IgnoreError();
    const Pin pin;
    wait_in_each_way();
  });
}

// Whether the policy says that it has no spare work while a fiber waits behind a busy worker, and
// an idle one would take it.
bool hides_spare_work(PolicyTrial& trial, bool fiber_is_new) {
  Event ready;
  const auto wait = [&] { ready.wait().IgnoreError(); };
  Fiber<> fiber = fiber_is_new ? Fiber<>() : trial.runtime().spawn(wait);
  trial.try_to_reach_rest();
  const auto probe = [&] {
    trial.auditor().begin_probe(this_fiber::worker());
    ready.set();
    if (fiber_is_new) fiber = spawn(wait);
    trial.auditor().offer_probe();
    trial.wake_workers();
    trial.try_to_reach_rest(1);
    return trial.auditor().end_probe();
  };
  const bool hides = trial.runtime().spawn({.worker = 0}, probe).join();
  fiber.join();
  return hides;
}

void busy_worker(PolicyTrial& trial) {
  if (trial.workers() == 1) return;
  // has_spare_work may be a moment out of date, so it takes several wrong answers to fail.
  constexpr int kProbes = 6;
  constexpr int kTooManyWrongAnswers = 3;
  for (const bool fiber_is_new : {true, false}) {
    int wrong = 0;
    for (int probe = 0; probe < kProbes; ++probe)
      wrong += int{hides_spare_work(trial, fiber_is_new)};
    if (wrong < kTooManyWrongAnswers) continue;
    trial.auditor().take_over(
        "strands a fiber behind a busy worker: has_spare_work returned false, though an idle "
        "worker would have found one");
  }
}

// The other workers stay busy meanwhile, so that they are asked to relieve it.
void stuck_worker(PolicyTrial& trial) {
  constexpr milliseconds kStuckFor{12};
  const TimePoint end = now() + kStuckFor;
  run_fibers(trial, 2 * trial.workers(), [&](int index) {
    if (index > 0) {
      while (now() < end) this_fiber::yield();
      return;
    }
    std::array<Fiber<>, 4> queued;
    for (Fiber<>& fiber : queued) fiber = spawn([] { yield_times(2); });
    std::this_thread::sleep_until(end);
  });
}

// For faults that take many turns, a long queue or a race to show.
void long_run(PolicyTrial& trial) {
  trial.runtime().run([&] {
    run_fibers(trial, 600, [](int /*index*/) { this_fiber::yield(); });
    run_fibers(trial, kCrowd, [](int /*index*/) {
      for (int round = 0; round < 40; ++round) {
        yield_times(4);
        spawn([] {}).join();
      }
    });
  });
}

void shutdown(PolicyTrial& trial) {
  const auto leave_fibers = [&] {
    for (int index = 0; index < kCrowd; ++index) {
      const auto body = [] {
        yield_times(2);
        this_fiber::sleep_for(hours(1)).IgnoreError();
        spawn([] {}).detach();
      };
      trial.runtime().spawn(varied(trial, index), body).detach();
    }
  };
  leave_fibers();
  trial.try_to_reach_rest();
  leave_fibers();
  // This is what the destructor does, but the runtime lives on for whoever is watching it.
  RuntimeState::of(trial.runtime()).begin_shut_down();
  trial.runtime().drain().IgnoreError();
  // A last look by every worker brings out any fiber that the policy has kept a copy of.
  trial.wake_workers();
  trial.try_to_reach_rest();
}

constexpr auto kWorkloads = std::to_array<PolicyWorkload>({
    {"spawns", spawns},
    {"yields", yields},
    {"joins", joins},
    {"joins that race with a start", late_joins},
    {"timers", timers},
    {"I/O", io},
    {"wakeups from another thread", wakeups_from_outside},
    {"wakeups among fibers", wakeups_among_fibers},
    {"pins", pins},
    {"work behind a busy worker", busy_worker},
    {"work behind a stuck worker", stuck_worker},
    {"a long run", long_run},
    {"shutdown", shutdown},
});

}  // namespace

std::span<const PolicyWorkload> policy_workloads() { return kWorkloads; }

}  // namespace fiberio::detail
