#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <optional>
#include <utility>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <fiberio/reactor/detail/libc.h>
#include <fiberio/schedulers/detail/fatal.h>
#include <fiberio/testing.h>

#include "base/signal_handler.h"
#include "base/words.h"
#include "testing/shrink.h"
#include "testing/simulator.h"
#include "testing/thread_wait_alarm.h"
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
constexpr const char* kFaultsVariable = "FIBERIO_FAULTS";
constexpr const char* kAssertionFailed = "an assertion failed";

std::mutex handlers_mutex;  // Serialises installing and uninstalling both.
constinit detail::SignalHandler abort_handler;
std::atomic<std::terminate_handler> former_terminate_handler;
constinit thread_local const absl::Status* failure_to_shrink = nullptr;

void on_abort(int /*signal*/, siginfo_t* /*info*/, void* /*context*/) {
  if (const Simulator* simulator = Simulator::current()) {
    const auto say = [](const absl::AlphaNum& text) {  // It does not allocate.
      detail::libc.write(STDERR_FILENO, text.data(), text.size());
    };
    say("fiberio: aborted in a simulation; replay it with FIBERIO_SEED=");
    say(simulator->seed());
    if (!simulator->listed_faults().empty()) {
      say(" FIBERIO_FAULTS=");
      say(simulator->listed_faults());
    }
    simulator->print_events(
        [&](std::string_view text) { say(absl::string_view(text.data(), text.size())); });
    if (failure_to_shrink != nullptr) {
      say("\nThis run was to shrink another failure. With all its faults, the seed gives: ");
      say(failure_to_shrink->message());
    }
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
  for (const auto& [name, delay] :
       {std::pair("streams.longest_delay", options.streams.longest_delay),
        std::pair("network.longest_delay", options.network.longest_delay),
        std::pair("longest_offload_delay", options.longest_offload_delay)}) {
    const auto count = delay.nanoseconds().count();
    if (count < 0) return bad(name, " is ", count, " ns; it must not be negative");
  }
  if (std::max(options.network.longest_delay.nanoseconds(),
               options.longest_offload_delay.nanoseconds()) > std::chrono::hours(24)) {
    return bad("network.longest_delay and longest_offload_delay may each be at most 24 hours");
  }
  if (options.longest_thread_wait.nanoseconds() < std::chrono::milliseconds(1)) {
    return bad("longest_thread_wait must be at least 1 ms");
  }
  for (const auto& [name, chance] :
       {std::pair("streams.reset_chance", options.streams.reset_chance),
        std::pair("network.loss_chance", options.network.loss_chance),
        std::pair("network.duplicate_chance", options.network.duplicate_chance)}) {
    const bool is_chance = chance >= 0 && chance <= 1;
    if (!is_chance) return bad(name, " is ", chance, "; it must be from 0 to 1");
  }
  return absl::OkStatus();
}

// What the environment asks explore to run in place of its seeds.
struct Replay {
  std::optional<std::uint64_t> seed;
  std::optional<detail::FaultList> faults;
};

absl::StatusOr<Replay> read_replay() {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr && !absl::StripAsciiWhitespace(value).empty() ? value : nullptr;
  };
  const auto bad = [](const char* name, const char* value, const auto&... cause) {
    return absl::InvalidArgumentError(
        absl::StrCat("explore: ", name, " is ", detail::in_quotes(value), "; ", cause...));
  };
  Replay replay;
  const char* seed = variable(kReplayVariable);
  if (seed != nullptr && !absl::SimpleAtoi(seed, &replay.seed.emplace())) {
    return bad(kReplayVariable, seed, "it must be a whole number from 0 to ", UINT64_MAX);
  }
  if (const char* faults = variable(kFaultsVariable)) {
    replay.faults = detail::parse_faults(faults);
    if (!replay.faults)
      return bad(kFaultsVariable, faults, "it must be a list such as c3,w0, or none");
    if (!replay.seed) return bad(kFaultsVariable, faults, "it needs ", kReplayVariable, " too");
  }
  return replay;
}

std::string how_to_replay(std::uint64_t seed, const detail::FaultList* faults) {
  const std::string rest =
      faults != nullptr ? absl::StrCat(" ", kFaultsVariable, "=", format_faults(*faults)) : "";
  return absl::StrCat("(replay it with ", kReplayVariable, "=", seed, rest, "): ");
}

// Returns what to add to the failure's message.
std::string shrink_and_describe(std::uint64_t seed, const Options& options, Simulator::Body body,
                                const Simulator::Report& failed) {
  constexpr std::size_t kMostListed = 1000;  // More would not make a usable command.
  failure_to_shrink = &failed.status;
  const absl::Cleanup forget = [] { failure_to_shrink = nullptr; };
  const Simulator::Report least = shrink(seed, options, body, failed);
  if (least.faults.size() == failed.faults.size() || least.faults.size() > kMostListed) return "";
  const std::string left =
      least.faults.empty() ? "none" : absl::StrCat("only ", least.faults.size());
  return absl::StrCat("\nIt also fails with ", left, " of its ", failed.faults.size(), " faults ",
                      how_to_replay(seed, &least.faults), least.status.message());
}

}  // namespace

absl::Status simulate(std::uint64_t seed, absl::FunctionRef<absl::Status()> body) {
  return simulate(seed, {}, body);
}

absl::Status simulate(std::uint64_t seed, const Options& options,
                      absl::FunctionRef<absl::Status()> body) {
  if (absl::Status status = check_call("simulate", options); !status.ok()) return status;
  const CrashHandlers handlers;
  const detail::ThreadWaitAlarm alarm(options.longest_thread_wait);
  return Simulator::create(options)->run(seed, body).status;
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
  const absl::StatusOr<Replay> replay = read_replay();
  if (!replay.ok()) return replay.status();
  const detail::FaultList* only = replay->faults ? &*replay->faults : nullptr;
  if (replay->seed) runs = 1;

  const CrashHandlers handlers;
  const detail::ThreadWaitAlarm alarm(options.longest_thread_wait);
  Simulator::Pointer simulator = Simulator::create(options);
  const bool had_failed = gtest_has_failure();
  for (std::uint64_t seed = replay->seed.value_or(1); runs > 0; --runs, ++seed) {
    const auto has_assertion_failed = [had_failed] { return !had_failed && gtest_has_failure(); };
    const auto checked_body = [&] {
      const absl::Status status = body();
      return status.ok() && has_assertion_failed() ? absl::UnknownError(kAssertionFailed) : status;
    };
    Simulator::Report report = simulator->run(seed, checked_body, only);
    // It may have failed while the other fibers unwound.
    if (report.status.ok() && has_assertion_failed())
      report.status = absl::UnknownError(kAssertionFailed);
    if (report.status.ok()) continue;
    simulator.reset();
    const bool shrinks = options.shrink && report.has_events && !report.has_leaked &&
                         !replay->seed && !has_assertion_failed();
    return detail::with_text_around(
        report.status, absl::StrCat("seed ", seed, " fails ", how_to_replay(seed, only)),
        shrinks ? shrink_and_describe(seed, options, body, report) : "");
  }
  return absl::OkStatus();
}

std::uint64_t current_seed() { return Simulator::current_for("current_seed").seed(); }

int random_below(int bound) {
  if (bound < 1) detail::fatal(absl::StrCat("random_below is given the bound ", bound));
  return Simulator::current_for("random_below").random_below(bound);
}

}  // namespace fiberio::testing
