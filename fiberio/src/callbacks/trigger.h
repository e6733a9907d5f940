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
#include <string>

#include <fiberio/reactor/detail/fd_wait.h>

#include "io/fd_state.h"
#include "runtime/launcher.h"

namespace fiberio::detail {

class Triggers;

using TriggerHook = boost::intrusive::list_base_hook<boost::intrusive::tag<Triggers>>;

class Trigger : Wakeable, Launcher, public TriggerHook {
 public:
  virtual ~Trigger() = default;

  // Has the trigger begin to wait. If that succeeds, the runtime shares it until finish.
  static absl::Status start(const std::shared_ptr<Trigger>& trigger);

 protected:
  Trigger(RuntimeState& runtime, const std::string& name, FdRef ref, bool holds_up_drain);

  // The last step calls this, with the lock released. The trigger may be gone afterwards.
  void finish();

  // Names the trigger in an error message.
  [[nodiscard]] virtual std::string describe() const = 0;
  // Makes the first wait, unless it fails. A stop that came earlier found no wait to claim, so this
  // must then poke.
  virtual absl::Status begin() = 0;
  // Runs on a new fiber each time that the wait has been claimed.
  virtual void step() ABSL_UNLOCK_FUNCTION(lock()) = 0;
  // The runtime calls this when it shuts down. It must poke, and the next step must finish.
  virtual void stop(WakeList& chosen) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock()) = 0;

  // Waits for a poke, or for the next event in the given directions. Returns kWouldBlock once the
  // trigger is waiting, and then the caller must unlock and touch nothing more.
  IoResult wait(bool for_reading, bool for_writing) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock());
  void poke(WakeList& chosen) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock());

  [[nodiscard]] SpinLock& lock() const ABSL_LOCK_RETURNED(state_.lock()) { return state_.lock(); }
  [[nodiscard]] Reactor& reactor() const { return Launcher::home().reactor(); }

  FdState& state_;
  const FdRef ref_;

 private:
  friend class Triggers;

  void run() final;
  void leave_lists() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock());

  bool holds_runtime_;  // Whether drain waits for it. Guarded by the lock of Triggers.
  std::shared_ptr<Trigger> self_;
  std::array<std::optional<FdWait>, 2> waits_;  // By direction.
  WaitNode poker_{*this};  // Stands for the trigger in the WakeList of whoever pokes it.
};

}  // namespace fiberio::detail
