#pragma once

// Runs concurrent code under a schedule that a seed decides, and checks policies. Link
// fiberio::testing.

#include <chrono>
#include <cstdint>
#include <memory>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <fiberio/runtime/clock.h>
#include <fiberio/schedulers/policy.h>

namespace fiberio::testing {

// What the seed may do to each read and write of a MemoryStream.
struct StreamFaults {
  bool split = true;  // Transfer only some of the bytes.
  Duration longest_delay = std::chrono::milliseconds(1);
  // From 0 to 1. A reset drops the bytes under way, and fails both ends with errno ECONNRESET.
  double reset_chance = 0;
};

struct Options {
  // A step is one choice of the fiber to run next.
  std::int64_t max_steps = 1'000'000;
  StreamFaults streams = {};  // NOLINT(readability-redundant-member-init): callers may omit it.
};

// Runs the body as a fiber on the calling thread, and returns its status. The seed decides which
// fiber goes on at each operation on a primitive. now() is virtual, and jumps to the next deadline
// when every fiber waits. Once the body has returned, other fibers are cancelled and unwound, and
// timers dropped, as when a Runtime is destroyed.
//
// These end the run early, with its fibers unwound:
//   kAborted             a deadlock; the message says who waits for what
//   kResourceExhausted   more than max_steps steps
//   kFailedPrecondition  something that no seed decides: a real descriptor, offload, another thread
//   kUnknown             an exception from the body; StatusOr::value() gives its own status
//
// Bad options are kInvalidArgument. Calling it from a fiber is kFailedPrecondition.
absl::Status simulate(std::uint64_t seed, absl::FunctionRef<absl::Status()> body);
absl::Status simulate(std::uint64_t seed, const Options& options,
                      absl::FunctionRef<absl::Status()> body);

// Simulates the seeds from 1 to `runs`, and returns the first failure with its seed put in front of
// the message. A failed GoogleTest assertion is one too, as kUnknown, unless the test had already
// failed. If the environment variable FIBERIO_SEED is set, only that seed runs.
//
// It is kInvalidArgument if `runs` is less than 1 or FIBERIO_SEED is not a seed.
absl::Status explore(int runs, absl::FunctionRef<absl::Status()> body);
absl::Status explore(int runs, const Options& options, absl::FunctionRef<absl::Status()> body);

// These stop the process outside a simulation.
std::uint64_t current_seed();
// A number from 0 to bound - 1 that the seed decides, for the test's own choices. A bound of less
// than 1 stops the process.
int random_below(int bound);

// Runs a policy through spawns, yields, joins, timers, I/O, wakeups, pins and shutdown, on real
// runtimes of 1, 2, 3 and 8 workers. It calls `make` for each, and returns within a minute. A
// policy that is too slow for that is checked as far as the time allows.
//
//   kInternal            the policy has broken a rule, which the message names
//   kDeadlineExceeded    it has held every fiber back for 20 s, so nothing can be said
//   kUnavailable         the system has refused threads, descriptors or memory
//   kInvalidArgument     `make` has returned null
//   kFailedPrecondition  the caller is a fiber
//
// Threads are left behind only if a call into the policy never returns.
absl::Status check_policy(absl::FunctionRef<std::unique_ptr<Policy>()> make);

}  // namespace fiberio::testing
