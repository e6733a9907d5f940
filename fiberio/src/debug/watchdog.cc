// A worker has stalled if it is busy and its count of switches stands still. The watchdog only
// reads those two, so it costs a switch nothing. DebugService explains how it sleeps.

#include <pthread.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <new>
#include <optional>
#include <stdexcept>
#include <thread>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>

#include <fiberio/debug/watchdog.h>

#include "base/words.h"
#include "debug/debug_service.h"
#include "debug/sample.h"
#include "task/hooks_link.h"

namespace fiberio::debug {

std::string Stall::to_string() const {
  return absl::StrCat(
      "fiberio: ", fiber.empty() ? "an unnamed fiber" : "fiber " + detail::in_quotes(fiber),
      " has held worker ", worker, " for ", detail::in_words(held),
      call.empty() ? "" : ", blocked in " + call, lock.empty() ? "" : " while it holds " + lock,
      "\n", backtrace);
}

namespace {

// Gives such words as "pthread mutex 0x5581c0, taken in sqlite3_step".
std::string describe(const detail::ThreadLock& lock) {
  if (lock.kind == nullptr) return "";
  std::string text = lock.kind;
  if (lock.address != nullptr) absl::StrAppend(&text, " 0x", absl::Hex(lock.address));
  if (lock.taken_at != nullptr) {
    const auto in_call = reinterpret_cast<std::uintptr_t>(lock.taken_at) - 1;
    absl::StrAppend(&text, ", taken in ", detail::Symbolizer().describe(in_call));
  }
  return text;
}

}  // namespace

class Watchdog::State {
 public:
  State(detail::RuntimeState& runtime, WatchdogOptions options)
      : runtime_(runtime),
        service_(runtime.service<detail::DebugService>()),
        options_(std::move(options)),
        turns_(runtime.worker_count()) {
    if (options_.threshold.nanoseconds() < std::chrono::milliseconds(1)) {
      throw std::invalid_argument("a Watchdog's threshold must be at least 1 ms");
    }
    if (service_.has_watchdog.exchange(true)) {
      throw std::invalid_argument("the runtime already has a Watchdog");
    }
    absl::Cleanup undo = [this] { service_.has_watchdog = false; };
    thread_ = std::thread([this] { run(); });
    std::move(undo).Cancel();
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() {
    if (thread_.get_id() == std::this_thread::get_id()) {
      detail::fatal("a Watchdog is destroyed by its own on_stall");
    }
    stopping_ = true;
    service_.watchdog_wakeup.post();
    const detail::HooksOff off;  // A hooked join would start another thread.
    thread_.join();
    service_.has_watchdog = false;
  }

 private:
  // The turn that a worker was last seen in.
  struct Turn {
    std::uint64_t switches = 0;
    TimePoint first_seen = TimePoint::max();
    bool reported = false;
  };

  // A post that is left over from an earlier sleep only causes an early look.
  void run() {
    pthread_setname_np(pthread_self(), "fiberio-watch");
    const Duration period = options_.threshold.nanoseconds() / 4;
    while (!stopping_) {
      for (int index = 0; index < runtime_.worker_count(); ++index) look_at(index);
      if (!service_.watchdog_wakeup.wait_until(period.after(now()))) sleep_while_idle();
    }
  }

  void sleep_while_idle() {
    service_.watchdog_is_parked = true;
    detail::fence();
    bool is_idle = true;
    for (int index = 0; index < runtime_.worker_count(); ++index) {
      is_idle &= !runtime_.worker(index).meter().is_busy();
    }
    if (is_idle) service_.watchdog_wakeup.wait_until(TimePoint::max());
    service_.watchdog_is_parked = false;
  }

  void look_at(int index) try {
    const detail::Worker& worker = runtime_.worker(index);
    Turn& turn = turns_[index];
    const TimePoint time = now();
    const std::uint64_t switches = worker.switches();
    if (switches != turn.switches || turn.first_seen == TimePoint::max()) {
      turn = {.switches = switches, .first_seen = now()};
      return;
    }
    // The worker may have been idle for part of the time since the turn was first seen.
    const auto held = std::min(time - turn.first_seen, worker.meter().stretch_at(time));
    if (turn.reported || held < options_.threshold.nanoseconds()) return;

    std::optional<Stall> stall = examine(worker, switches);
    if (!stall) return;
    stall->worker = index;
    stall->held = held;
    turn.reported = true;
    if (options_.on_stall) {
      options_.on_stall(*stall);
    } else {
      std::fputs(stall->to_string().c_str(), stderr);
    }
  } catch (const std::bad_alloc&) {
    turns_[index].reported = true;
    std::fprintf(
        stderr, "fiberio: worker %d has stalled, and there is no memory left to say more\n", index);
  }

  // Returns nothing if the turn has ended meanwhile, since the next fiber could get the blame.
  std::optional<Stall> examine(const detail::Worker& worker, std::uint64_t switches) {
    std::optional<Stall> stall;
    // The fiber can be read only while the registry keeps it from finishing.
    const detail::Context* culprit = worker.running();
    runtime_.registry().for_each([&](detail::FiberState& fiber) {
      if (&fiber == culprit) stall.emplace().fiber = fiber.name();
    });
    // This comes before the sample, whose signal may end the call.
    const char* call = worker.blocked_call.name();
    const detail::ThreadLock lock = worker.blocked_call.lock();
    if (!stall || worker.switches() != switches) return std::nullopt;
    if (call != nullptr) {
      stall->call = call;
      stall->lock = describe(lock);
    }
    if (options_.backtrace) {
      detail::Sample sample = detail::sample(std::array{&worker}).front();
      if (sample.fiber != culprit || sample.switches != switches) sample = {};
      stall->backtrace = detail::Symbolizer().describe(sample.backtrace.frames());
    }
    return stall;
  }

  detail::RuntimeState& runtime_;
  detail::DebugService& service_;
  WatchdogOptions options_;
  std::vector<Turn> turns_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

Watchdog::Watchdog(Runtime& runtime, WatchdogOptions options)
    : state_(std::make_unique<State>(detail::RuntimeState::of(runtime), std::move(options))) {}

Watchdog::~Watchdog() = default;

}  // namespace fiberio::debug
