#include "testing/simulator.h"

#include <algorithm>
#include <climits>
#include <exception>
#include <mutex>
#include <utility>
#include <vector>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>

#include <fiberio/runtime/this_fiber.h>
#include <fiberio/schedulers/detail/fatal.h>

#include "runtime/launcher.h"
#include "runtime/runtime_state.h"
#include "runtime/wait_description.h"
#include "simulation/syscalls.h"
#include "simulation/unwinding.h"
#include "testing/scheduler.h"
#include "wait/waiter.h"

namespace fiberio::detail {
namespace {

// The clock does not start at zero, so that a test can name times in the past.
constexpr TimePoint kStartOfRun{std::chrono::hours(1000)};

// A failed run gets this many steps to unwind before each throw. It has room for one throw for each
// fiber, and some to spare.
constexpr std::int64_t kStepsPerThrow = 2000;
constexpr std::int64_t kSpareThrows = 100;

// An offloaded call that has passed this many points is taken to be spinning on another fiber.
constexpr int kPointsOfSpinning = 100'000;

// After this many answers of random_below in a row have been left out, a loop is taken to be
// drawing until it gets one.
constexpr int kMostChoicesLeftOut = 100'000;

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

Simulator& Simulator::current_for(const char* call) {
  if (current() == nullptr) fatal(absl::StrCat(call, " is called outside a simulation"));
  return *current();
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
  // An offloaded call that offloads again gets a thread of its own on a real system. Here it goes
  // to the same pool, so with a bound such calls could all wait for each other.
  runtime_ = std::make_unique<Runtime>(RuntimeOptions{.workers = 1,
                                                      .policy = std::move(scheduler),
                                                      .use_caller = true,
                                                      .offload_threads = INT_MAX});
  runtime = runtime_.get();
  state().worker(0).set_slow_path(Worker::simulated, true);
  state().dispatcher().attach(Tool::testing, *this);
}

Simulator::Report Simulator::run(std::uint64_t seed, Body body, const FaultList* only) {
  prepare_runtime();
  seed_ = seed;
  listed_faults_ = only != nullptr ? format_faults(*only) : "";
  choices_left_out_ = 0;
  random_ = SeededRandom(seed);
  used_force_ = false;
  time = kStartOfRun;
  world_ = new World(*this, state(), options_, ~seed, only);
  scheduler_->begin_run(state().worker(0), *world_, random_.next());
  scheduler_->allow_steps(options_.max_steps);

  const SimulatedKernel simulated_kernel(*world_);
  simulation = this;
  const absl::Cleanup leave = [this] {
    if (!abandoned_) delete world_;
    simulation = nullptr;
  };
  runtime_->spawn({.name = "main"}, [this, body] { run_body(body); }).detach();
  do {
    scheduler_->drive();
  } while (intervene());
  return make_report();
}

Simulator::Report Simulator::make_report() {
  if (failure_.ok())
    return {.status = failure_, .steps = options_.max_steps - scheduler_->steps_left()};
  std::string rest = last_events_;
  if (abandoned_)
    absl::StrAppend(&rest, "\nThese could not be unwound, and are leaked:", list_fibers());
  Report report = {.status = with_text_around(failure_, "", rest),
                   .steps = steps_to_failure_,
                   .faults = std::move(faults_to_failure_),
                   .has_events = !last_events_.empty(),
                   .has_leaked = abandoned_};
  std::ranges::sort(report.faults);
  return report;
}

void Simulator::print_events(absl::FunctionRef<void(std::string_view)> write) const {
  if (world_->history.is_empty()) return;
  const absl::AlphaNum seed(seed_);
  write("\nThe last events of seed ");
  write({seed.data(), seed.size()});
  write(":");
  world_->history.print(write);
}

void Simulator::run_body(Body body) {
  body_ = FiberState::current();
  absl::Status status = status_of_call("the body", body);
  body_ = nullptr;
  scheduler_->stop_holding_back();
  if (!status.ok()) fail(std::move(status));
  world_->shut_down();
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
  if (!was_failing || (!out_of_steps && force_one_fiber())) return true;
  abandoned_ = !scheduler_->is_holding_back();
  scheduler_->stop_holding_back();
  allow_unwinding();
  return !abandoned_;
}

void Simulator::fail(absl::Status failure) {
  if (!failure_.ok()) return;
  failure_ = std::move(failure);
  steps_to_failure_ = options_.max_steps - scheduler_->steps_left();
  faults_to_failure_ = world_->faults.inflicted();
  print_events([this](std::string_view text) { last_events_ += text; });
  allow_unwinding();
  if (body_ != nullptr) scheduler_->hold_back(*body_);
  world_->shut_down();
  state().registry().cancel_all();
  // On a fiber, since this destroys the user's callbacks, whose destructors may wait.
  try_spawn(state(), nullptr, [this] { state().begin_shut_down(); });
}

void Simulator::allow_unwinding() {
  scheduler_->allow_steps(kStepsPerThrow * (kSpareThrows + count_fibers(state())));
  next_throw_ = scheduler_->steps_left() - kStepsPerThrow;
}

bool Simulator::force_one_fiber() {
  used_force_ = true;
  const auto is_eligible = [this](FiberState& fiber) {
    return !scheduler_->is_holding_back() || (&fiber != body_ && fiber.is_unowned());
  };
  return end_one_wait(state(), is_eligible) != nullptr;
}

std::string Simulator::list_fibers() const {
  constexpr std::size_t kMostListed = 50;
  WaitDescriptions waits(WaitDescriptions::Addresses::hidden);
  std::vector<std::string> hosts;
  visit_fibers(state(), [&](const FiberState& fiber) {
    waits.add(fiber);
    const Process& process = world_->process_of(fiber);
    const char* life = process.has_crashed ? " (crashed)" : "";
    hosts.push_back(world_->has_added_hosts() ? absl::StrCat(" on ", process.machine.name, life)
                                              : "");
    return true;
  });
  std::string text;
  for (std::size_t listed = 0; listed < std::min(waits.size(), kMostListed); ++listed) {
    const std::size_t index = waits.size() - 1 - listed;
    const std::string wait = waits.wait(index, time);
    absl::StrAppend(&text, "\n  ", waits.label(index), hosts[index], ": ",
                    wait.empty() ? "ready to run" : wait);
  }
  if (waits.size() > kMostListed) {
    absl::StrAppend(&text, "\n  and ", waits.size() - kMostListed, " more");
  }
  return text;
}

void Simulator::park_if_unwinding() const {
  FiberState* fiber = FiberState::current();
  if (fiber == nullptr) return;
  if (!world_->process().has_crashed && (failure_.ok() || !used_force_)) return;
  fiber->open_wait(Interruptible::no);
  fiber->park(
      {.awaited = {"was to be unwound by an exception, which met a destructor or noexcept code"}});
}

void Simulator::on_point(Point point) {
  if (held || scheduler_->is_preempting() || FiberState::current() == nullptr) return;
  if (!failure_.ok() && point != Point::signal && scheduler_->steps_left() <= next_throw_ &&
      std::uncaught_exceptions() == 0) {
    next_throw_ = scheduler_->steps_left() - kStepsPerThrow;
    unwind("a simulation that has failed");
  }
  if (world_->is_unwinding() && point != Point::signal) world_->charge_for(point);
  if (point == Point::yield) return;
  // Code that is written for a thread may hold a std::mutex, so it keeps the turn unless it spins.
  int* points = world_->points_of_offloaded_call();
  if (points == nullptr) return scheduler_->preempt();
  if (++*points > kPointsOfSpinning) this_fiber::yield();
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

int Simulator::random_below(int bound) {
  Faults& faults = world_->faults;
  const auto answer = static_cast<int>(faults.roll(Fault::Kind::choice).below(bound));
  if (answer == 0) return 0;
  if (faults.inflict(Fault::Kind::choice)) {
    choices_left_out_ = 0;
    return answer;
  }
  if (++choices_left_out_ % kMostChoicesLeftOut == 0) {
    fail_here(absl::ResourceExhaustedError(
                  "random_below is asked again and again, and with these faults it only answers 0"),
              "random_below");
  }
  return 0;
}

int Simulator::open_socket(int family, int type) {
  return static_cast<int>(as_from_libc(world_->open_socket(family, type)));
}

int Simulator::open_file(const char* path, int flags) {
  return static_cast<int>(as_from_libc(world_->open_file(path, flags)));
}

// Among hosts, broken connections are the rule, and thousands of seeds would each warn of them.
bool Simulator::keep_warning(std::string_view text) {
  if (!world_->has_added_hosts()) return false;
  world_->history.note_warning(world_->process().machine.place(), text);
  return true;
}

void Simulator::refuse(std::string_view what) {
  fail_here(
      absl::FailedPreconditionError(absl::StrCat(
          std::string(what), " is not possible in a simulation, since it would break replay")),
      what);
}

// Fails the run, and throws the calling fiber out of its call.
void Simulator::fail_here(absl::Status failure, std::string_view what) {
  fail(std::move(failure));
  if (FiberState::current() == nullptr) return;
  on_point(Point::signal);  // In case this is the body, which has to wait its turn.
  unwind(what);
}

void Simulator::unwind(std::string_view what) {
  used_force_ = true;
  throw absl::BadStatusOrAccess(interruption_status(Waiter::current().note_cancellation(), what));
}

}  // namespace fiberio::detail
