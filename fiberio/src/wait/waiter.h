#pragma once

// The one way to wait. Every wait in the library goes:
//
//   1. cancellation_point: spend budget, and fail if already interrupted.
//   2. Under the lock of what is awaited, return if it is ready; otherwise open_wait and join its
//      WaitList.
//   3. Unlock and park. If the wait did not end by that list's choosing, leave the list.
//
// wait_in does 2 and 3 for a single list. WaitWord explains how the ways to end a wait race.

#include <cstdint>
#include <optional>
#include <utility>

#include <fiberio/schedulers/detail/cancel_state.h>
#include <fiberio/schedulers/detail/spin_lock.h>
#include <fiberio/schedulers/detail/wait_list.h>
#include <fiberio/wait/detail/awaited.h>
#include <fiberio/wait/detail/inheritance.h>
#include <fiberio/wait/detail/local_slot.h>

#include "base/simulation.h"
#include "base/status.h"
#include "wait/listener.h"
#include "wait/thread_parker.h"
#include "worker/worker.h"

namespace fiberio::detail {

class CancelGroup;

enum class Interruptible : bool { no, yes };

// What a wait under `state` would fail with now, or ok. Any thread may ask while the scope lasts.
Outcome interruption_of(const CancelState& state);

// The stack of a running Coroutine.
struct NestedStack {
  Stack stack;
  NestedStack* outer = nullptr;
  std::optional<bool> hooks_block;  // Its innermost hooks::On or Off.
};

// A fiber or a plain thread: whatever can wait. Members are for the waiter itself, unless noted.
class Waiter : public Context {
 public:
  static Waiter& current();
  // The same, inlined. It is only for the start of a function that is never inlined, for the reason
  // that WorkerSlot::current gives.
  static Waiter& current_on_entry() {
    if (Worker* worker = Worker::current_on_entry()) [[likely]] {
      return static_cast<Waiter&>(*worker->running());
    }
    return of_this_thread();
  }

  // The calling fiber, if it could spend budget with nothing else to see to. Otherwise null, with
  // nothing done. It makes no call, and as current_on_entry it is for the start of a function.
  static Waiter* spend_budget_quietly() {
    const Worker* worker = Worker::current_on_entry();
    if (worker == nullptr || worker->slow_path() != 0) return nullptr;
    auto& fiber = static_cast<Waiter&>(*worker->running());
    if (fiber.budget_ == 1) return nullptr;
    --fiber.budget_;
    return &fiber;
  }

  // The worker that is running it. Only for a fiber.
  [[nodiscard]] Worker& host() const { return static_cast<Worker&>(*home()); }

  // Lets the other ready fibers run.
  void yield();
  // The same for a fiber, with a look at the clock to see whether a poll is due.
  void yield_after_long_turn() {
    host().hurry();
    yield();
  }

  // Keeps a run of operations that never have to wait from holding the worker.
  void spend_budget() {
    simulation_point();
    if (--budget_ == 0) [[unlikely]] {
      renew_budget();
    }
  }

  [[nodiscard]] bool may_spending_switch() const { return budget_ == 1 || simulation != nullptr; }

  Outcome cancellation_point() {
    spend_budget();
    return may_be_interrupted() ? cancellation_point_slow() : Outcome::ok;
  }

  // False if it is sure not to be, which takes no look at the clock.
  [[nodiscard]] bool may_be_interrupted() const {
    const CancelState* scope = innermost_scope;
    if (scope == nullptr) return own_verdict.load() != Verdict::none;
    return scope->deadline != nullptr || scope->verdict->load() != Verdict::none;
  }
  // What a wait would fail with now, or ok.
  Outcome interruption() {
    return may_be_interrupted() ? interruption_under(cancel_state()) : Outcome::ok;
  }
  Outcome interruption_under(const CancelState& state);
  // The earliest deadline in force, or the present if its scope has expired before that.
  [[nodiscard]] TimePoint effective_deadline() const;
  [[nodiscard]] CancelState cancel_state() const {
    const CancelState* scope = innermost_scope;
    return {.verdict = scope != nullptr ? scope->verdict : &own_verdict,
            .deadline = scope != nullptr ? scope->deadline : nullptr,
            .shields = scope != nullptr ? scope->shields : 0};
  }
  // Records a cancellation that did not come from an enclosing CancelScope, such as cancel_event.
  Outcome note_cancellation() {
    saw_interruption_ = true;
    return Outcome::cancelled;
  }
  // Whether the status is an interruption that fiberio made, and this waiter has met one.
  bool explains(const absl::Status& status);
  // Replaces the record of whether it has met one, so as to learn whether a given wait does.
  bool exchange_saw_interruption(bool saw) { return std::exchange(saw_interruption_, saw); }

  void open_wait(Interruptible interruptible) {
    is_interruptible_ = interruptible == Interruptible::yes;
    wait_word().open(is_interruptible_ ? cancel_state().shields : WaitWord::kUninterruptible);
  }

  [[gnu::always_inline]] Outcome park(const ParkOptions& options) {
    return call_end_park(jump(call_begin_park(options)), options);
  }
  // Its halves, on either side of the jump. A joiner may lend its turn to a fiber that it has
  // borrowed.
  [[gnu::always_inline]] Departure begin_park(const ParkOptions& options) {
    return prepare_to_suspend(options) ? host().suspend() : Departure();
  }
  [[gnu::always_inline]] Departure begin_park_lending_to(Context& borrowed,
                                                         const ParkOptions& options) {
    if (prepare_to_suspend(options)) [[likely]] {
      return host().lend_to(borrowed);
    }
    host().put_back(borrowed);
    return {};
  }
  Outcome end_park(Arrival arrival, const ParkOptions& options) {
    Switcher::arrive(arrival);
    const bool woken = std::exchange(parked_, nullptr) != nullptr;
    if (woken && wait_word().was_simply_claimed()) [[likely]] {
      return Outcome::ok;
    }
    return park_slow(options, woken);
  }

  // Null unless it is in park. This is also for a dump that holds the fiber still.
  [[nodiscard]] const ParkOptions* parked() const { return parked_; }
  [[nodiscard]] bool is_interruptible() const { return is_interruptible_; }

  // `guard` holds the list's lock, and is released on return.
  [[gnu::always_inline]] Outcome wait_in(WaitList& list, WaitNode& wait_node, SpinGuard& guard,
                                         const ParkOptions& options,
                                         Interruptible interruptible = Interruptible::yes)
      ABSL_UNLOCK_FUNCTION(guard) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    open_wait(interruptible);
    list.push(wait_node);
    guard.unlock();
    const Outcome outcome = park(options);
    if (!wait_node.chosen) [[unlikely]] {
      guard.lock();
      list.leave(wait_node);
      guard.unlock();
    }
    return outcome;
  }

  // Its locals are its FiberLocals, its InheritedLocals and its listeners. Call expect_locals
  // before it first gets one, so that a plain thread's are destroyed when it ends.
  [[nodiscard]] bool has_locals() const {
    return locals != nullptr || inheritance || listeners_ != nullptr;
  }
  void expect_locals();
  void destroy_locals() {
    if (has_locals()) destroy_locals_slow();
  }

  // The innermost comes first. Other threads need the waiter's lock.
  [[nodiscard]] const std::shared_ptr<InterruptionListener>& listeners() const {
    return listeners_;
  }
  void add_listener(std::shared_ptr<InterruptionListener> listener);
  void end_listeners_of(const CancelState* scope) {
    while (listeners_ != nullptr && listeners_->scope == scope) [[unlikely]] {
      end_innermost_listener();
    }
  }

  // Even, and not zero. Unlike its address, this tells it from an earlier waiter in the same place.
  std::uintptr_t identity() {
    if (!has_identity()) serial_ = next_serial();
    return known_identity();
  }
  // It gets one at the first call of identity. Until then known_identity matches no holder's.
  [[nodiscard]] bool has_identity() const { return serial_ != 0; }
  [[nodiscard]] std::uintptr_t known_identity() const {
    return reinterpret_cast<std::uintptr_t>(this) ^ (std::uintptr_t{serial_} << kSerialShift);
  }
  // The waiter may be gone, so only compare it.
  static const Waiter* address_in(std::uintptr_t identity) {
    return reinterpret_cast<const Waiter*>(identity & ((std::uintptr_t{1} << kSerialShift) - 2));
  }

  std::atomic<Verdict> own_verdict = Verdict::none;  // Raised by any thread, under the lock.
  Relaxed<bool> should_trim;  // Set by the Sweeper, before it nudges the waiter.
  bool is_exiting = false;    // See is_exiting_from_inside.
  bool is_destroying_locals = false;

 private:
  static constexpr std::uint8_t kBudget = 64;
  static constexpr int kSerialShift = 48;

  // The small members come together, to keep a fiber's record short.
  std::uint8_t budget_ = kBudget;
  bool is_interruptible_ = false;
  bool saw_interruption_ = false;
  bool has_alarm_ = false;  // Left from an earlier wait.
  std::uint16_t serial_ = 0;

 public:
  using Context::innermost_scope;
  CancelGroup* innermost_group ABSL_GUARDED_BY(lock_) = nullptr;
  LocalSlot* locals = nullptr;
  Inheritance inheritance;
  NestedStack* nested_stack = nullptr;
  // A fiber's alarm is at the bottom of its stack, where there is room.
  std::optional<WaitAlarm>* alarm = nullptr;

 protected:
  using Context::Context;
  ~Waiter() = default;

  const ParkOptions* parked_ = nullptr;

 private:
  // Why an open wait should end now, if it should, and when to look again.
  struct Review {
    Outcome outcome;
    TimePoint alarm_time;
  };

  void destroy_locals_slow();
  void end_innermost_listener();
  static Waiter& of_this_thread();
  static std::uint16_t next_serial();
  Outcome cancellation_point_slow();
  void renew_budget();
  // Most waits have nothing to look at the clock for. False if there is to be no switch.
  bool prepare_to_suspend(const ParkOptions& options) {
    budget_ = kBudget;
    if (!is_fiber() || has_alarm_ || options.until != TimePoint::max() || may_be_interrupted())
        [[unlikely]] {
      if (!prepare_to_suspend_slow(options.until)) return false;
    }
    parked_ = &options;
    return true;
  }
  // Out of line, so that each place that parks stays small.
  Departure call_begin_park(const ParkOptions& options);
  Outcome call_end_park(Arrival arrival, const ParkOptions& options);
  bool prepare_to_suspend_slow(TimePoint until);
  [[nodiscard]] Review review(TimePoint until, bool woken) const;
  void set_alarm(TimePoint time);
  Outcome park_slow(const ParkOptions& options, bool woken);
  void suspend(TimePoint alarm_time, const ParkOptions& options);

  std::shared_ptr<InterruptionListener> listeners_;
};

// A plain thread as a waiter.
class ThreadWaiter final : public Waiter {
 public:
  static ThreadWaiter& current();
  static const ThreadWaiter* current_if_any();  // Safe in a signal handler.

  ThreadParker parker{*this};

 private:
  ThreadWaiter();
};

// The handoffs of the worker that can keep this waiter from running, or null if no Monitor watches
// such a worker. A plain thread is held up by the worker that has borrowed it.
inline HandoffList* handoffs_for(Waiter& waiter) {
  Worker* worker =
      waiter.is_fiber() ? &waiter.host() : static_cast<ThreadWaiter&>(waiter).parker.lent_to();
  return worker != nullptr && worker->has_peers() ? &worker->handoffs() : nullptr;
}

// Waiter::cancellation_point for the caller, as a status.
inline absl::Status cancellation_point(const What& what) {
  const Outcome outcome = Waiter::current().cancellation_point();
  return is_interruption(outcome) ? interruption_status(outcome, what) : absl::OkStatus();
}

// A whole wait on one list. It succeeds at once if `ready`, called under the lock, returns true,
// and otherwise when the list chooses it.
template <class Ready>
[[gnu::noinline]] absl::Status wait_unless(const char* what, SpinLock& lock, WaitList& list,
                                           Ready ready) {
  Waiter& waiter = Waiter::current_on_entry();
  Outcome outcome = waiter.cancellation_point();
  if (outcome == Outcome::ok) {
    SpinGuard guard(lock);
    WaitNode wait_node(waiter);
    if (!ready()) outcome = waiter.wait_in(list, wait_node, guard, {{what, &lock}});
  }
  return to_status(outcome, what);
}

}  // namespace fiberio::detail
