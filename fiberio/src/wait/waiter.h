#pragma once

// The one way to wait. Every wait in the library goes:
//
//   1. cancellation_point: spend budget, and fail if already interrupted.
//   2. Under the lock of what is awaited, return if it is ready; otherwise open_wait and join its
//      WaitList.
//   3. Unlock and park. If the wait did not end by that list's choosing, leave the list.
//
// wait_in does 2 and 3 for a single list. WaitWord explains how the ways to end a wait race.

#include <poll.h>

#include <cstdint>
#include <mutex>
#include <optional>
#include <span>

#include <fiberio/schedulers/detail/spin_lock.h>
#include <fiberio/schedulers/detail/wait_list.h>
#include <fiberio/wait/detail/awaited.h>
#include <fiberio/wait/detail/cancel_scope.h>
#include <fiberio/wait/detail/local_slot.h>

#include "base/simulation.h"
#include "base/status.h"
#include "context/stack.h"

namespace fiberio::detail {

class FiberState;
class ScopeState;

enum class Interruptible : bool { no, yes };

struct ParkOptions {
  Awaited awaited;
  // Ends the wait with Outcome::elapsed.
  TimePoint until = TimePoint::max();
  // The fiber being joined, which may be run in the caller's turn.
  FiberState* joined = nullptr;
  // For plain threads, which have no reactor: the wait ends when any of these is ready. The first
  // must be an eventfd, which is used to unblock the thread.
  std::span<pollfd> polled = {};  // NOLINT(readability-redundant-member-init)
};

// The stack of a running Coroutine.
struct NestedStack {
  Stack stack;
  NestedStack* outer = nullptr;
  std::optional<bool> hooks_block;  // Its innermost hooks::On or Off.
};

// A fiber or a plain thread: whatever can wait. Members are for the waiter itself, unless noted.
class Waiter : public Runnable {
 public:
  static Waiter& current();
  // The same, inlined. Only for the start of a function that is never inlined (see
  // WorkerSlot::current).
  static Waiter& current_on_entry();  // Defined in worker.h.

  // Null for a plain thread.
  FiberState* as_fiber();

  // Keeps a run of operations that never have to wait from holding the worker.
  void spend_budget() {
    simulation_point();
    if (--budget_ == 0) [[unlikely]] {
      renew_budget();
    }
  }

  Outcome cancellation_point() {
    spend_budget();
    return may_be_interrupted() ? admit_under_limits() : Outcome::ok;
  }

  // What a wait would fail with now, or ok.
  Outcome interruption() {
    return may_be_interrupted() ? interruption_from(*innermost_) : Outcome::ok;
  }
  Outcome interruption_from(const Limit& innermost);
  [[nodiscard]] TimePoint deadline() const { return read_limits(*innermost_).deadline; }
  [[nodiscard]] const Limit* innermost_limit() const { return innermost_; }
  // For one that comes from elsewhere than its limits.
  Outcome note_cancellation() {
    saw_interruption_ = true;
    return Outcome::cancelled;
  }
  // Whether the status is an interruption that fiberio made, and this waiter has met one.
  bool explains(const absl::Status& status);

  void open_wait(Interruptible interruptible) {
    interruptible_ = interruptible == Interruptible::yes;
    wait_word().open(interruptible_ ? innermost_->shields : WaitWord::kUninterruptible);
  }
  // Most waits have nothing to look at the clock for, and end with their first wakeup. Those that
  // have an alarm suspend at the same place, so that returns are predicted between the two kinds.
  [[gnu::always_inline]] Outcome park(const ParkOptions& options) {
    budget_ = kBudget;
    if (!is_fiber() || has_alarm_ || options.until != TimePoint::max() || may_be_interrupted())
        [[unlikely]] {
      if (!prepare_to_park(options.until)) return park_with_care(options, false);
    }
    parked_ = &options;
    switch_out(options.joined);
    parked_ = nullptr;
    return wait_word().was_simply_claimed() ? Outcome::ok : park_with_care(options, true);
  }
  // Null unless it is in park. Also for whoever holds the fiber still (see Worker::Care).
  [[nodiscard]] const ParkOptions* parked() const { return parked_; }
  [[nodiscard]] bool is_interruptible() const { return interruptible_; }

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

  // Any thread. Cancels the waiter as a whole.
  void cancel();
  // Any thread, with the lock, once a limit behind `shields` Shields has been cancelled. Ends the
  // waits under it: the waiter's, and its descendants' in the scopes inside `end`.
  void cancel_waits(WaitWord::Shields shields, const ScopeState* end);
  // Any thread, once a deadline has come closer. Has the waiter and its descendants look again.
  void nudge();

  // See is_exiting_from_inside.
  [[nodiscard]] bool is_exiting() const { return exiting_; }
  void set_exiting(bool exiting) { exiting_ = exiting; }

  void destroy_locals() {
    while (locals != nullptr) locals->destroy(locals);
  }

  // Even, and not zero. Unlike its address, this tells it from an earlier waiter in the same place.
  std::uintptr_t identity() {
    if (serial_ == 0) [[unlikely]] {
      serial_ = next_serial();
    }
    return reinterpret_cast<std::uintptr_t>(this) ^ (std::uintptr_t{serial_} << kSerialShift);
  }
  // The waiter may be gone, so only compare it.
  static const Waiter* address_in(std::uintptr_t identity) {
    return reinterpret_cast<const Waiter*>(identity & ((std::uintptr_t{1} << kSerialShift) - 2));
  }

  WaitWord& wait_word() { return RunnableAccess::wait_word(*this); }
  // Held by other threads while they reach into the waiter, which therefore outlives them.
  SpinLock& lock() { return lock_; }

  LocalSlot* locals = nullptr;
  NestedStack* nested_stack = nullptr;
  ScopeState* innermost_scope = nullptr;  // Written under the lock.

 protected:
  using Runnable::Runnable;
  ~Waiter() = default;

  Limit own_limit_;
  SpinLock lock_;

 private:
  friend class DebuggerMap;
  friend class Guard;

  static constexpr std::uint8_t kBudget = 64;
  static constexpr int kSerialShift = 48;

  struct Limits {
    bool cancelled = false;
    TimePoint deadline = TimePoint::max();
  };

  // Why an open wait should end now, if it should, and when to look again.
  struct Review {
    Outcome outcome;
    TimePoint alarm;
  };

  [[nodiscard]] bool may_be_interrupted() const {
    const Limit* limit = innermost_;
    // The last limit of a chain has no deadline.
    for (; limit->outer != nullptr; limit = limit->outer) [[unlikely]] {
      if (limit->cancelled.load() || limit->deadline.load() != TimePoint::max()) return true;
    }
    return limit->cancelled.load();
  }
  static Waiter& of_this_thread();
  static Limits read_limits(const Limit& innermost);
  Outcome admit_under_limits();
  static std::uint16_t next_serial();
  void renew_budget();
  [[nodiscard]] Review review(TimePoint until, bool woken) const;
  [[nodiscard]] bool is_fiber() const { return RunnableAccess::dispatcher(*this) != nullptr; }
  bool prepare_to_park(TimePoint until);  // False for a thread, or if the wait is to end at once.
  void set_alarm(TimePoint alarm);
  Outcome park_with_care(const ParkOptions& options, bool woken);
  void suspend(TimePoint alarm, const ParkOptions& options);
  void switch_out(FiberState* joined);  // Defined with the rest of the switch.

  std::uint8_t budget_ = kBudget;
  bool interruptible_ = false;
  bool saw_interruption_ = false;
  bool has_alarm_ = false;  // Left from an earlier wait.
  bool exiting_ = false;
  std::uint16_t serial_ = 0;
  Limit* innermost_ = &own_limit_;
  const ParkOptions* parked_ = nullptr;
};

// Waiter::cancellation_point for the caller, as a status.
inline absl::Status cancellation_point(std::string_view what) {
  return to_status(Waiter::current().cancellation_point(), what);
}

// A whole wait on one list. It succeeds at once if `ready`, called under the lock, returns true,
// and otherwise when the list chooses it.
template <class Ready>
absl::Status wait_unless(const char* what, SpinLock& lock, WaitList& list, Ready ready) {
  Waiter& waiter = Waiter::current();
  Outcome outcome = waiter.cancellation_point();
  if (outcome == Outcome::ok) {
    SpinGuard guard(lock);
    WaitNode wait_node(waiter);
    if (!ready()) outcome = waiter.wait_in(list, wait_node, guard, {{what, &lock}});
  }
  return to_status(outcome, what);
}

}  // namespace fiberio::detail
