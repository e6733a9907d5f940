#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <mutex>

#include <absl/strings/ascii.h>
#include <absl/strings/cord.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <fiberio/reactor/detail/libc.h>
#include <fiberio/schedulers/detail/fatal.h>
#include <fiberio/testing.h>

#include "base/signal_handler.h"
#include "base/words.h"
#include "testing/simulator.h"
#include "worker/worker.h"

namespace fiberio::detail {

// GoogleTest's ::testing::Test::HasFatalFailure and HasNonfatalFailure, by their mangled names. As
// weak references they need neither its headers nor its library, and are null without it.
[[gnu::weak]] bool gtest_has_fatal_failure() asm("_ZN7testing4Test15HasFatalFailureEv");
[[gnu::weak]] bool gtest_has_nonfatal_failure() asm("_ZN7testing4Test18HasNonfatalFailureEv");

}  // namespace fiberio::detail

namespace fiberio::testing {
namespace {

using detail::Simulator;

constexpr const char* kReplayVariable = "FIBERIO_SEED";

std::mutex handlers_mutex;  // Serialises installing and uninstalling both.
constinit detail::SignalHandler abort_handler;
std::atomic<std::terminate_handler> former_terminate_handler;

void on_abort(int /*signal*/, siginfo_t* /*info*/, void* /*context*/) {
  if (const Simulator* simulator = Simulator::current()) {
    const auto say = [](const absl::AlphaNum& text) {  // It does not allocate.
      detail::libc.write(STDERR_FILENO, text.data(), text.size());
    };
    say("fiberio: aborted in a simulation; replay it with FIBERIO_SEED=");
    say(simulator->seed());
    say("\n");
  }
  abort_handler.raise_with_former();
}

[[noreturn]] void on_terminate() {
  if (const Simulator* simulator = Simulator::current()) simulator->park_if_unwinding();
  former_terminate_handler.load()();
  std::abort();
}

// While any exists, an abort during a run first prints its seed, and std::terminate gives the
// simulator a chance to keep the process alive. Both then go to whatever handled them before.
class CrashHandlers {
 public:
  CrashHandlers() {
    const std::lock_guard guard(handlers_mutex);
    if (!abort_handler.install(SIGABRT, on_abort, 0)) return;
    former_terminate_handler = std::get_terminate();
    std::set_terminate(on_terminate);
  }
  CrashHandlers(const CrashHandlers&) = delete;
  CrashHandlers& operator=(const CrashHandlers&) = delete;
  ~CrashHandlers() {
    const std::lock_guard guard(handlers_mutex);
    if (abort_handler.uninstall()) std::set_terminate(former_terminate_handler);
  }
};

bool gtest_has_failure() {
  return &detail::gtest_has_fatal_failure != nullptr &&
         (detail::gtest_has_fatal_failure() || detail::gtest_has_nonfatal_failure());
}

absl::Status check_call(const char* call, const Options& options) {
  if (detail::Worker::current() != nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat(call, " needs a plain thread, and the caller is ",
                     Simulator::current() != nullptr ? "already in a simulation" : "a fiber"));
  }
  const auto bad = [call](const auto&... cause) {
    return absl::InvalidArgumentError(absl::StrCat(call, ": ", cause...));
  };
  if (options.max_steps < 1) {
    return bad("max_steps is ", options.max_steps, "; it must be at least 1");
  }
  if (const auto delay = options.streams.longest_delay.nanoseconds().count(); delay < 0) {
    return bad("longest_delay is ", delay, " ns; it must not be negative");
  }
  const double chance = options.streams.reset_chance;
  const bool is_chance = chance >= 0 && chance <= 1;
  return is_chance ? absl::OkStatus() : bad("reset_chance is ", chance, "; it must be from 0 to 1");
}

absl::Status with_seed(const absl::Status& failure, std::uint64_t seed) {
  absl::Status result(failure.code(),
                      absl::StrCat("seed ", seed, " fails (replay it with ", kReplayVariable, "=",
                                   seed, "): ", failure.message()));
  failure.ForEachPayload(
      [&](absl::string_view name, const absl::Cord& payload) { result.SetPayload(name, payload); });
  return result;
}

Simulator& current_simulator(const char* call) {
  Simulator* simulator = Simulator::current();
  if (simulator == nullptr) detail::fatal(absl::StrCat(call, " is called outside a simulation"));
  return *simulator;
}

}  // namespace

absl::Status simulate(std::uint64_t seed, absl::FunctionRef<absl::Status()> body) {
  return simulate(seed, {}, body);
}

absl::Status simulate(std::uint64_t seed, const Options& options,
                      absl::FunctionRef<absl::Status()> body) {
  if (absl::Status status = check_call("simulate", options); !status.ok()) return status;
  const CrashHandlers handlers;
  return Simulator::create(options)->run(seed, body);
}

absl::Status explore(int runs, absl::FunctionRef<absl::Status()> body) {
  return explore(runs, {}, body);
}

absl::Status explore(int runs, const Options& options, absl::FunctionRef<absl::Status()> body) {
  if (absl::Status status = check_call("explore", options); !status.ok()) return status;
  if (runs < 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("explore: runs is ", runs, "; it must be at least 1"));
  }
  std::uint64_t seed = 1;
  if (const char* replay = std::getenv(kReplayVariable);
      replay != nullptr && !absl::StripAsciiWhitespace(replay).empty()) {
    if (!absl::SimpleAtoi(replay, &seed)) {
      return absl::InvalidArgumentError(
          absl::StrCat("explore: ", kReplayVariable, " is ", detail::in_quotes(replay),
                       "; it must be a whole number from 0 to ", UINT64_MAX));
    }
    runs = 1;
  }

  const CrashHandlers handlers;
  const Simulator::Pointer simulator = Simulator::create(options);
  const bool had_failed = gtest_has_failure();
  for (; runs > 0; --runs, ++seed) {
    absl::Status status = simulator->run(seed, body);
    if (status.ok() && !had_failed && gtest_has_failure()) {
      status = absl::UnknownError("an assertion failed");
    }
    if (!status.ok()) return with_seed(status, seed);
  }
  return absl::OkStatus();
}

std::uint64_t current_seed() { return current_simulator("current_seed").seed(); }

int random_below(int bound) {
  if (bound < 1) detail::fatal(absl::StrCat("random_below is given the bound ", bound));
  return static_cast<int>(current_simulator("random_below").random() % bound);
}

}  // namespace fiberio::testing
