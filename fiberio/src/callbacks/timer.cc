#include <memory>
#include <stdexcept>
#include <vector>

#include <absl/strings/str_cat.h>

#include <fiberio/runtime/timer.h>

#include "callbacks/timer_hub.h"
#include "runtime/runtime_state.h"

namespace fiberio {

struct detail::TimerFactory {
  static Timer make_handle(TimerState* state) { return Timer(state); }
};

namespace {

using detail::SimulatedProcess;
using detail::TimerHub;
using detail::TimerState;
using Condition = std::optional<std::weak_ptr<const void>>;

struct TimerHubs final : detail::Service {
  struct Abandon {
    void operator()(TimerHub* hub) const { hub->abandon(); }
  };

  static constexpr Kind kKind = Kind::timers;

  explicit TimerHubs(detail::RuntimeState& runtime) {
    by_worker.reserve(runtime.worker_count());
    for (int index = 0; index < runtime.worker_count(); ++index) {
      by_worker.emplace_back(new TimerHub(runtime.worker(index)));
    }
  }

  void shut_down() override {
    for (const auto& hub : by_worker) hub->shut_down();
  }

  std::vector<std::unique_ptr<TimerHub, Abandon>> by_worker;
};

void check_period(Duration period) {
  if (const auto count = period.nanoseconds().count(); count <= 0) {
    throw std::invalid_argument(
        absl::StrCat("a recurring timer's period is ", count, " ns; it must be more than zero"));
  }
}

// A timer's callback in a simulation. It runs on the host that set the timer, and if that crashes
// it fires once more, at once, only to cancel itself.
class HostedCallback final : SimulatedProcess::Dependant {
 public:
  explicit HostedCallback(TimerState& timer) : timer_(timer), callback_(std::move(timer.callback)) {
    process_.dependants.push_back(*this);
    if (process_.has_crashed) on_crash();
  }
  // The callback's destructor may let other fibers run, which may free the timer and then crash.
  ~HostedCallback() override { unlink(); }

  void operator()() {
    call_in(process_, callback_);
    if (process_.has_crashed) timer_.hub.cancel(timer_);
  }

 private:
  void on_crash() override {
    // If its owner has expired, the hub would destroy the callback without calling this class, and
    // the captures' destructors would run as the body's host.
    timer_.condition.reset();
    timer_.hub.hasten(timer_);
  }

  TimerState& timer_;
  Callback<void()> callback_;
  SimulatedProcess& process_ = detail::simulation->process();
};

void keep_on_this_host(TimerState& timer) {
  timer.callback = [hosted = std::make_unique<HostedCallback>(timer)] { (*hosted)(); };
}

Timer start(Runtime& runtime, Duration duration, bool recurring, Condition&& condition,
            Callback<void()>&& callback) {
  detail::refuse_in_simulation("a timer on another runtime", runtime);
  const detail::SimulationPoints points;
  if (!callback) detail::throw_empty("a timer's callback");
  if (recurring) check_period(duration);
  detail::RuntimeState& state = detail::RuntimeState::of(runtime);
  TimerHub& hub = *state.service<TimerHubs>().by_worker[state.home_for_callback().index()];
  auto* timer = new TimerState(hub, duration, recurring, std::move(callback));
  timer->condition = std::move(condition);
  hub.add(*timer);
  if (detail::simulation != nullptr) keep_on_this_host(*timer);
  return detail::TimerFactory::make_handle(timer);
}

}  // namespace

Timer::~Timer() {
  if (state_ == nullptr) return;
  detail::simulation_point(detail::Point::signal);
  state_->hub.destroy(*state_);
}

bool Timer::cancel() {
  const detail::SimulationPoints points;
  return state_ != nullptr && state_->hub.cancel(*state_);
}

void Timer::reset(Duration duration) {
  const detail::SimulationPoints points;
  if (state_ == nullptr) return;
  if (state_->recurring) check_period(duration);
  state_->hub.reset(*state_, duration);
}

void Timer::refresh() {
  if (state_ != nullptr) reset(state_->original);
}

void Timer::detach() {
  if (TimerState* state = std::exchange(state_, nullptr)) state->hub.detach(*state);
}

Timer call_after(Runtime& runtime, Duration delay, Callback<void()> callback) {
  return start(runtime, delay, false, std::nullopt, std::move(callback));
}

Timer call_every(Runtime& runtime, Duration period, Callback<void()> callback) {
  return start(runtime, period, true, std::nullopt, std::move(callback));
}

Timer call_after(Runtime& runtime, Duration delay, std::weak_ptr<const void> owner,
                 Callback<void()> callback) {
  return start(runtime, delay, false, std::move(owner), std::move(callback));
}

Timer call_every(Runtime& runtime, Duration period, std::weak_ptr<const void> owner,
                 Callback<void()> callback) {
  return start(runtime, period, true, std::move(owner), std::move(callback));
}

}  // namespace fiberio
