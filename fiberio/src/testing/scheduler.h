#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include <fiberio/runtime/clock.h>
#include <fiberio/schedulers/policy.h>

#include "base/simulation.h"
#include "simulation/world.h"
#include "testing/pct_policy.h"

namespace fiberio::detail {

class Worker;

// The policy of a simulation's runtime. It leaves the choice of fiber to a PctPolicy, and around
// each choice moves the clock and counts the step. It recalls the worker when no fiber can ever run
// again or the steps are used up, and for a moment when the World has a crash to see to.
//
// It fires whatever is due before each choice. So timers of one instant race like any other
// wakeups, and the worker's own polls, whose pace no seed decides, change nothing.
class SeededScheduler final : public Policy {
 public:
  explicit SeededScheduler(Simulation& owner) : owner_(owner) {}

  // Forgets the last run, which must have left no fiber.
  void begin_run(Worker& worker, World& world, std::uint64_t seed);
  // The simulating thread calls this. It runs fibers until none can run, or the steps are used up.
  void drive();
  // Allows this many steps from now, in place of what is left.
  void allow_steps(std::int64_t count) { steps_left_ = count; }
  // The running fiber calls this to let any ready fiber run. Unlike a yield, it keeps its priority.
  void preempt();

  // The fiber is not chosen again until stop_holding_back. It must not be about to finish.
  void hold_back(Runnable& fiber) { held_back_ = &fiber; }
  void stop_holding_back();
  [[nodiscard]] bool is_holding_back() const { return held_back_ != nullptr; }

  [[nodiscard]] std::int64_t steps_left() const { return steps_left_; }
  [[nodiscard]] bool is_preempting() const { return preempting_; }
  [[nodiscard]] bool saw_other_thread() const { return saw_other_thread_; }

  void start(Workers /*workers*/) override {}
  int enqueue(Runnable& fiber, Wakeup wakeup) override;
  Runnable* dequeue(int worker) override;
  [[nodiscard]] bool sees_pinned() const override { return true; }

 private:
  void take_foreign_wakeups();
  void pass_time();
  void move_clock(TimePoint time);
  [[nodiscard]] TimePoint next_event() const;

  Simulation& owner_;
  Worker* worker_ = nullptr;
  World* world_ = nullptr;
  std::optional<PctPolicy> chooser_;
  std::int64_t steps_left_ = 0;
  bool stopped_ = false;
  // The worker has been recalled so that drive can call World::hurry_unwinding.
  bool should_hurry_unwinding_ = false;
  // What steps_left_ was at the last such call. Another is of no use until a fiber has run.
  std::int64_t hurried_at_ = -1;
  bool holds_clock_ = false;  // That call said that the unwinding can go on at this instant.
  bool preempting_ = false;
  Runnable* held_back_ = nullptr;
  bool held_back_is_ready_ = false;

  std::int64_t spins_ = 0;  // Choices among nothing but yielders, since every fiber last waited.
  std::chrono::nanoseconds clock_step_{};  // How far the next such choice moves the clock.

  // Pinned fibers start in arrival order, which post relies on. The chooser has only the first.
  std::deque<Runnable*> unstarted_pinned_;

  // Fibers that other threads have woken. The run has failed, but they must still unwind.
  std::mutex foreign_wakeups_mutex_;
  std::vector<Runnable*> foreign_wakeups_;
  std::atomic<bool> saw_other_thread_ = false;
};

}  // namespace fiberio::detail
