#include <fiberio/runtime/this_fiber.h>
#include <fiberio/schedulers/detail/fatal.h>

#include "wait/waiter.h"

namespace fiberio::detail {

[[gnu::noinline, gnu::flatten]] Departure begin_yield() {
  if (Worker* worker = Worker::current_on_entry()) [[likely]] {
    return worker->yield();
  }
  ThreadWaiter::current().parker.yield();
  return {};
}

[[gnu::noinline]] void end_yield(Arrival arrival) { Switcher::arrive(arrival); }

}  // namespace fiberio::detail

namespace fiberio::this_fiber {
namespace {

using detail::Outcome;
using detail::Waiter;

absl::Status sleep(TimePoint start, TimePoint end) {
  Waiter& waiter = Waiter::current();
  Outcome outcome = waiter.cancellation_point();
  if (outcome == Outcome::ok && end <= start) {
    yield();
  } else if (outcome == Outcome::ok) {
    waiter.open_wait(detail::Interruptible::yes);
    outcome = waiter.park({.awaited = {"sleep"}, .until = end});
  }
  return to_status(outcome, "sleep");
}

}  // namespace

[[gnu::noinline]] void maybe_yield() {
  detail::Worker* worker = detail::Worker::current_on_entry();
  if (worker == nullptr) return;
  if (worker->slow_path() != 0) [[unlikely]] {
    detail::simulation_point();
    if (worker->is_recalled()) return yield();
  }
  if (worker->is_turn_over()) Waiter::current().yield_after_long_turn();
}

void set_priority(int priority) { Waiter::current().set_priority(priority); }

void set_group(int group) {
  Waiter& waiter = Waiter::current();
  if (!waiter.is_fiber()) return;
  waiter.host().dispatcher().check_group(group);
  waiter.set_group(group);
}

absl::Status sleep_for(Duration duration) {
  const TimePoint start = now();
  return sleep(start, duration.after(start));
}

absl::Status sleep_until(TimePoint time) { return sleep(now(), time); }

absl::Status check() {
  detail::simulation_point();
  return to_status(Waiter::current().interruption(), "check");
}

TimePoint deadline() { return Waiter::current().effective_deadline(); }

int worker() {
  const detail::Worker* worker = detail::Worker::current();
  if (worker == nullptr) detail::fatal("this_fiber::worker is called outside a fiber");
  return worker->index();
}

}  // namespace fiberio::this_fiber
