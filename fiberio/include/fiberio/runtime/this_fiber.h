#pragma once

#include <cstddef>
#include <span>
#include <stop_token>
#include <string>

#include <absl/status/status.h>

#include <fiberio/context/detail/jump.h>
#include <fiberio/runtime/clock.h>
#include <fiberio/runtime/fiber_id.h>

namespace fiberio::detail {
Departure begin_yield();
void end_yield(Arrival arrival);
}  // namespace fiberio::detail

// These also work on a plain thread, except where noted.
namespace fiberio::this_fiber {

// Lets the other ready fibers run. Ignores interruption.
inline void yield() { detail::end_yield(detail::jump(detail::begin_yield())); }

// Yields if the worker is due to look at its timers and descriptors, which it is about every 100
// µs. It is cheap enough for an inner loop. On a plain thread it does nothing.
void maybe_yield();

// Change what the policy sees, from the next turn on, and what children inherit. set_group throws
// std::invalid_argument for a group that the policy lacks. On a plain thread they have no effect.
void set_priority(int priority);
void set_group(int group);

// Wait until the time has come, never less. They fail only by interruption: kCancelled, or
// kDeadlineExceeded if the enclosing Timeout ends first. A time in the past just yields.
absl::Status sleep_for(Duration duration);
absl::Status sleep_until(TimePoint time);

// What a wait would fail with now, or OK. Does not yield.
absl::Status check();

// The earliest deadline of the enclosing Timeouts, or TimePoint::max().
TimePoint deadline();

// For code that takes a std::stop_token. It stops when a wait here would be interrupted, even if
// the fiber is computing. It follows the innermost Timeout, Shield or scope until that ends, or the
// coroutine that it is in suspends. Throws std::system_error if no thread can watch its deadline.
//
// Its callbacks run on whoever cancels, on that thread, or on this fiber as a wait fails. They must
// not wait or yield, which rules out a Mutex, nor take a lock that this fiber holds in a wait.
std::stop_token stop_token();

// On a plain thread, it is the id of no fiber.
FiberId id();

// Replaces SpawnOptions::name, in dumps, traces and reports. On a plain thread it has no effect.
void set_name(std::string name);

// The stack that the caller is running on, without its guard, for collectors and interpreters that
// check the stack. Inside a Coroutine or a Generator, it is theirs.
std::span<std::byte> stack_bounds();

// The index of the worker that is running this fiber. Stops the process outside a fiber.
int worker();

// Continues on another worker, under any policy; from there the policy decides again, so under
// sticky the fiber stays. Ignores interruption. Fails with kInvalidArgument for an index out of
// range, and kFailedPrecondition if the fiber is pinned elsewhere or the caller is no fiber.
absl::Status move_to(int worker);

}  // namespace fiberio::this_fiber
