#include "testing/simulator.h"

#include <algorithm>
#include <exception>
#include <mutex>
#include <utility>
#include <vector>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>

#include "runtime/launcher.h"
#include "runtime/runtime_state.h"
#include "runtime/wait_description.h"
#include "testing/scheduler.h"
#include "wait/waiter.h"

namespace fiberio::detail {
namespace {

// A failed run gets this many steps to unwind before each throw. It has room for one throw for each
// fiber, and some to spare.
constexpr std::int64_t kStepsPerThrow = 2000;
constexpr std::int64_t kSpareThrows = 100;

std::int64_t count_fibers(RuntimeState& runtime) {
  const WorkerStatus& status = runtime.worker(0).status();
  return status.fibers(WorkerStatus::unstarted) + status.fibers(WorkerStatus::started);
}

}  // namespace

void Simulator::Retire::operator()(Simulator* simulator) const {
  if (!simulator->abandoned_) {
    delete simulator;
    return;
  }
  ThreadWaiter::current().parker.take_back_from(simulator->state().worker(0));
  // Its fibers may be listed in primitives that outlive the run, so it stays whole and reachable.
  static std::mutex mutex;
  static auto& abandoned = *new std::vector<Simulator*>;
  const std::lock_guard guard(mutex);
  abandoned.push_back(simulator);
}

RuntimeState& Simulator::state() const { return RuntimeState::of(*runtime_); }

void Simulator::prepare_runtime() {
  // What fiberio::debug attaches cannot be taken off again.
  if (runtime_ != nullptr && state().dispatcher().observer(Tool::debug) == nullptr) {
    state().reopen();
    return;
  }
  runtime_.reset();
  auto scheduler = std::make_unique<SeededScheduler>(*this);
  scheduler_ = scheduler.get();
  runtime_ = std::make_unique<Runtime>(
      RuntimeOptions{.workers = 1, .policy = std::move(scheduler), .use_caller = true});
  runtime = runtime_.get();
  state().worker(0).set_slow_path(Worker::simulated, true);
  state().dispatcher().attach(Tool::testing, *this);
}

absl::Status Simulator::run(std::uint64_t seed, Body body) {
  prepare_runtime();
  seed_ = seed;
  random_ = SeededRandom(seed);
  used_force_ = false;
  scheduler_->begin_run(state().worker(0), random_.next());
  scheduler_->allow_steps(options_.max_steps);

  simulation = this;
  const absl::Cleanup leave = [] { simulation = nullptr; };
  runtime_->spawn({.name = "main"}, [this, body] { run_body(body); }).detach();
  do {
    scheduler_->drive();
  } while (intervene());

  if (abandoned_) {
    return with_message(
        failure_, absl::StrCat(failure_.message(),
                               "\nThese could not be unwound, and are leaked:", list_fibers()));
  }
  return failure_;
}

void Simulator::run_body(Body body) {
  body_ = FiberState::current();
  absl::Status status;
  try {
    status = body();
  } catch (const absl::BadStatusOrAccess& error) {
    status = error.status();
  } catch (...) {
    status = absl::UnknownError("the body threw: " + describe(std::current_exception()));
  }
  body_ = nullptr;
  scheduler_->stop_holding_back();
  if (!status.ok()) fail(std::move(status));
  state().begin_shut_down();
}

// The simulating thread calls this each time that the scheduler has stopped. It returns false if
// the run is over.
bool Simulator::intervene() {
  const bool was_failing = !failure_.ok();
  if (scheduler_->saw_other_thread()) {
    fail(absl::FailedPreconditionError(
        "another thread woke or spawned a fiber of the simulation, which would break replay"));
  }
  if (count_fibers(state()) == 0) return false;

  const bool out_of_steps = scheduler_->steps_left() == 0;
  if (failure_.ok()) {
    const char* when = body_ == nullptr ? ", after the body returned and cancelled the rest" : "";
    fail(out_of_steps ? absl::ResourceExhaustedError(absl::StrCat(
                            "step limit: ", options_.max_steps, " steps are used up", when,
                            "; this is a livelock or an endless timer, or max_steps is too low:",
                            list_fibers()))
                      : absl::AbortedError(
                            absl::StrCat("deadlock: every fiber waits", when, ":", list_fibers())));
  }
  if (!was_failing || (!out_of_steps && end_one_wait())) return true;
  abandoned_ = !scheduler_->is_holding_back();
  scheduler_->stop_holding_back();
  allow_unwinding();
  return !abandoned_;
}

void Simulator::fail(absl::Status failure) {
  if (!failure_.ok()) return;
  failure_ = std::move(failure);
  allow_unwinding();
  if (body_ != nullptr) scheduler_->hold_back(*body_);
  state().registry().cancel_all();
  // On a fiber, since this destroys the user's callbacks, whose destructors may wait.
  try_spawn(state(), nullptr, [this] { state().begin_shut_down(); });
}

void Simulator::allow_unwinding() {
  scheduler_->allow_steps(kStepsPerThrow * (kSpareThrows + count_fibers(state())));
  next_throw_ = scheduler_->steps_left() - kStepsPerThrow;
}

// Forces one fiber out of a wait that ignores cancellation, and returns false if there is none. It
// takes the newest, since older fibers tend to own what newer ones use.
bool Simulator::end_one_wait() {
  FiberState* shielded = nullptr;
  FiberState* locking = nullptr;
  state().registry().for_each([&](FiberState& fiber) {
    const SpinGuard guard(fiber.lock());
    if (!fiber.is_waiting()) return;
    if (scheduler_->is_holding_back() && (&fiber == body_ || !fiber.is_unowned())) return;
    if (shielded == nullptr && fiber.is_interruptible()) shielded = &fiber;
    if (locking == nullptr && fiber.parked()->awaited.kind == Awaited::Kind::lock) locking = &fiber;
  });
  FiberState* victim = shielded != nullptr ? shielded : locking;
  if (victim == nullptr) return false;
  used_force_ = true;
  if (!victim->wait_word().cancel(WaitWord::kUninterruptible)) return false;
  WaitNode(*victim).wake();
  return true;
}

std::string Simulator::list_fibers() const {
  constexpr std::size_t kMostListed = 50;
  WaitDescriptions waits(WaitDescriptions::Addresses::hidden);
  state().registry().for_each([&](const FiberState& fiber) { waits.add(fiber); });
  std::string text;
  for (std::size_t listed = 0; listed < std::min(waits.size(), kMostListed); ++listed) {
    const std::size_t index = waits.size() - 1 - listed;
    const std::string wait = waits.wait(index, time);
    absl::StrAppend(&text, "\n  ", waits.label(index), ": ", wait.empty() ? "ready to run" : wait);
  }
  if (waits.size() > kMostListed) {
    absl::StrAppend(&text, "\n  and ", waits.size() - kMostListed, " more");
  }
  return text;
}

void Simulator::park_if_unwinding() const {
  FiberState* fiber = FiberState::current();
  if (fiber == nullptr || !used_force_) return;
  fiber->open_wait(Interruptible::no);
  fiber->park({.awaited = {"met an exception that it could not pass on"}});
}

void Simulator::on_point(Point point) {
  if (held || scheduler_->is_preempting() || FiberState::current() == nullptr) return;
  if (!failure_.ok() && point != Point::signal && scheduler_->steps_left() <= next_throw_ &&
      std::uncaught_exceptions() == 0) {
    next_throw_ = scheduler_->steps_left() - kStepsPerThrow;
    unwind("a simulation that has failed");
  }
  if (point != Point::yield) scheduler_->preempt();
}

Simulation::Disturbance Simulator::disturb(std::size_t bytes) {
  const testing::StreamFaults& faults = options_.streams;
  Disturbance result = {.most_bytes = bytes, .reset = random_.with_chance(faults.reset_chance)};
  const std::int64_t longest = faults.longest_delay.nanoseconds().count();
  if (longest > 0 && random_.one_in(4)) {
    result.delay = std::chrono::nanoseconds(1 + random_.below(longest));
  }
  if (faults.split && bytes > 1 && random_.one_in(2)) {
    // Parsers go wrong within the first few bytes as often as anywhere else.
    const std::size_t most = random_.one_in(2) ? std::min<std::size_t>(bytes - 1, 4) : bytes - 1;
    result.most_bytes = 1 + random_.below(most);
  }
  return result;
}

void Simulator::refuse(std::string_view what) {
  fail(absl::FailedPreconditionError(absl::StrCat(
      std::string(what), " is not possible in a simulation, since it would break replay")));
  if (FiberState::current() == nullptr) return;
  on_point(Point::signal);  // In case this is the body, which has to wait its turn.
  unwind(what);
}

void Simulator::unwind(std::string_view what) {
  used_force_ = true;
  throw absl::BadStatusOrAccess(interruption_status(Waiter::current().note_cancellation(), what));
}

}  // namespace fiberio::detail
