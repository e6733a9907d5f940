#pragma once

// A trigger waits on a descriptor as a fiber would, but with no stack. When its wait is claimed it
// gets a new fiber, which runs its step; the step ends by waiting again or by finishing. There is
// one wakeup per wait, so steps never overlap.
//
// The descriptor's lock guards the trigger too. To tell it something, change its state under that
// lock and poke it: either it is waiting, and the poke claims the wait, or a step is on its way and
// looks at the state, under the lock, before it waits again. Only a step takes a trigger apart.

#include <array>
#include <memory>
#include <optional>

#include <fiberio/reactor/detail/fd_wait.h>

#include "io/fd_state.h"
#include "runtime/launcher.h"

namespace fiberio::detail {

class Triggers;

using TriggerHook = boost::intrusive::list_base_hook<boost::intrusive::tag<Triggers>>;

class Trigger : Wakeable, Launcher, public TriggerHook {
 public:
  virtual ~Trigger() = default;

 protected:
  Trigger(RuntimeState& runtime, const std::string& name, FdRef ref, bool holds_up_drain);

  // Gives the runtime a share in the trigger until finish. Returns false if the runtime is shutting
  // down.
  bool enrol(std::shared_ptr<Trigger> self);
  // A step calls this, or the owner in place of the first step. Call it unlocked; the trigger may
  // be gone afterwards.
  void finish();

  // It is called on a fiber.
  virtual void step() ABSL_UNLOCK_FUNCTION(lock()) = 0;
  // It is called when the runtime shuts down, and must poke.
  virtual void stop(WakeList& chosen) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock()) = 0;

  // Waits for a poke, or for the next event in the given directions. Returns kWouldBlock once the
  // trigger is waiting, and then the caller must unlock and touch nothing more.
  IoResult wait(bool for_reading, bool for_writing) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock());
  void poke(WakeList& chosen) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock());

  [[nodiscard]] SpinLock& lock() const ABSL_LOCK_RETURNED(state_.lock()) { return state_.lock(); }
  [[nodiscard]] bool is_open() const { return ref_.is_open(); }
  [[nodiscard]] FdRef ref() const { return ref_; }
  [[nodiscard]] Reactor& reactor() const { return Launcher::home().reactor(); }

  FdState& state_;

 private:
  friend class Triggers;

  void run() final;
  void leave_lists() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock());

  const FdRef ref_;
  bool holds_runtime_;
  std::shared_ptr<Trigger> self_;
  std::array<std::optional<FdWait>, 2> waits_;
  WaitNode poker_;
};

}  // namespace fiberio::detail
