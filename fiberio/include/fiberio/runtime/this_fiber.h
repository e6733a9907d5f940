#pragma once

#include <absl/status/status.h>

#include <fiberio/context/detail/jump.h>
#include <fiberio/runtime/clock.h>

namespace fiberio::detail {
Departure begin_yield();
void end_yield(Arrival arrival);
}  // namespace fiberio::detail

// These also work on a plain thread, except where noted.
namespace fiberio::this_fiber {

// Lets the other ready fibers run. Ignores interruption.
inline void yield() { detail::end_yield(detail::jump(detail::begin_yield())); }

// Wait until the time has come, never less. They fail only by interruption: kCancelled, or
// kDeadlineExceeded if the enclosing Timeout ends first. A time in the past just yields.
absl::Status sleep_for(Duration duration);
absl::Status sleep_until(TimePoint time);

// What a wait would fail with now, or OK. Does not yield.
absl::Status check();

// The earliest deadline of the enclosing Timeouts, or TimePoint::max().
TimePoint deadline();

// The index of the worker that is running this fiber. Stops the process outside a fiber.
int worker();

// Continues on another worker, under any policy; from there the policy decides again, so under
// sticky the fiber stays. Ignores interruption. Fails with kInvalidArgument for an index out of
// range, and kFailedPrecondition if the fiber is pinned elsewhere or the caller is no fiber.
absl::Status move_to(int worker);

}  // namespace fiberio::this_fiber
