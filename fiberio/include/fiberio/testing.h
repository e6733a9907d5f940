#pragma once

// Runs concurrent code, and whole services on simulated hosts, under a seed that decides all that
// happens. Also checks policies. Link fiberio::testing.

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <fiberio/runtime/callback.h>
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

// What the seed may do to packets.
struct NetworkFaults {
  bool split = true;  // TCP delivers a write in pieces.
  // Most packets take less than a tenth of this.
  Duration longest_delay = std::chrono::milliseconds(10);
  // From 0 to 1, for each UDP datagram that goes to another host.
  double loss_chance = 0.05;
  double duplicate_chance = 0.05;
};

struct Options {
  // A step is one choice of the fiber to run next.
  std::int64_t max_steps = 1'000'000;
  // NOLINTBEGIN(readability-redundant-member-init): callers may omit them.
  StreamFaults streams = {};
  NetworkFaults network = {};
  // NOLINTEND(readability-redundant-member-init)
  // For an offloaded call, and so for each operation on a File. Most take less than a tenth of it.
  Duration longest_offload_delay = std::chrono::milliseconds(10);
  bool shrink = true;  // See explore.
  // In real time, and at least 1 ms. Longer waits on a std::mutex, std::condition_variable or the
  // like, in all between one timer or packet and the next, are taken for a deadlock. That cannot be
  // unwound, so the process aborts with the seed.
  Duration longest_thread_wait = std::chrono::seconds(10);
};

// Runs the body as a fiber on the calling thread, and returns its status. The seed decides which
// fiber goes on at each operation on a primitive. now() is virtual, and jumps to the next deadline
// when every fiber waits. Once the body has returned, other fibers are cancelled and unwound, and
// timers dropped, as when a Runtime is destroyed.
//
// TCP and UDP sockets, host names, Files and offloaded calls are simulated. If the run has used any
// socket, file or host, a failure's message ends with the seed and the last events.
//
// These end the run early, with its fibers unwound:
//   kAborted             a deadlock; the message says who waits for what
//   kResourceExhausted   more than max_steps steps
//   kFailedPrecondition  something that no seed decides: a real descriptor, another thread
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
// If the failing run has used a socket, file or host, explore shrinks it: it runs the seed up to
// 1,000 more times with some of its faults left out, and adds the shortest list that fails in the
// same way to the message. FIBERIO_FAULTS replays that. A failed assertion is not shrunk.
//
// It is kInvalidArgument if `runs` is less than 1, or either variable cannot be read.
absl::Status explore(int runs, absl::FunctionRef<absl::Status()> body);
absl::Status explore(int runs, const Options& options, absl::FunctionRef<absl::Status()> body);

// The calls from here to heal stop the process outside a simulation.
std::uint64_t current_seed();
// A number from 0 to bound - 1 that the seed decides, for the test's own choices. A bound of less
// than 1 stops the process. To shrinking, any answer but 0 is a fault, so let 0 be the dull choice.
int random_below(int bound);

// A simulated machine, with ports and a disk of its own. It lasts until the end of the run. What
// its fibers spawn, post, offload or set a timer for runs on it too.
class Host {
 public:
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;

  [[nodiscard]] const std::string& name() const;
  [[nodiscard]] bool is_up() const;

  // Ends the host at once, unless it is down already. Its peers see a reset or silence, and each
  // write that was not synced is kept, lost or torn. Nothing that its fibers do from then on
  // reaches the network or the disk. It returns when they have unwound, which takes no virtual
  // time, and unwinds a caller that is one of them. Throws std::invalid_argument for the body's own
  // host.
  void crash();
  // Crashes the host if it is up, and runs its main again on what the disk has kept.
  void restart();

 protected:
  Host() = default;
  ~Host() = default;
};

// Makes a host that others find by that name, in any letter case, and starts `main` on it. If main
// fails or throws before the host crashes, the run fails. If it returns OK, the host stays up.
//
// Hosts crash when the body has returned, and its locals are gone by then. So main must own what it
// uses, unless a destructor crashes the host first. Throws std::invalid_argument if the name is
// taken or is no host name.
Host& add_host(std::string name, Callback<absl::Status()> main);
// The caller's. The body has one of its own, named "test-body".
Host& this_host();

// No packet passes between the two, either way, until heal. Datagrams are lost; TCP waits, and
// reports nothing unless it has a keepalive. Both throw std::invalid_argument if a is b.
void partition(Host& a, Host& b);
void heal(Host& a, Host& b);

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
