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
#include <mutex>

#include <fiberio/reactor/detail/fd_context.h>

#include "runtime/launcher.h"

namespace fiberio::detail {

class Triggers;

using TriggerHook = boost::intrusive::list_base_hook<boost::intrusive::tag<Triggers>>;

class Trigger : Wakeable, Launcher, public TriggerHook {
 public:
  virtual ~Trigger() = default;

 protected:
  using Lock = SpinGuard;

  Trigger(RuntimeState& runtime, const std::string& name, FdRef ref, bool holds_up_drain);

  // Gives the runtime a share in the trigger until finish. False if it is shutting down.
  bool enrol(std::shared_ptr<Trigger> self);
  // For a step, or instead of the first. Call it unlocked; the trigger may be gone afterwards.
  void finish();

  // Called with the lock, on a fiber.
  virtual void step(Lock& lock) = 0;
  // Called with the lock, when the runtime shuts down. It must poke.
  virtual void stop(WakeList& chosen) = 0;

  // These need the lock. wait returns the errno or 0; on 0, unlock and touch nothing more.
  int wait(bool for_reading, bool for_writing);
  void poke(WakeList& chosen);
  [[nodiscard]] bool is_open() const { return ref_.context->is_open(ref_.generation); }

  [[nodiscard]] FdRef ref() const { return ref_; }
  [[nodiscard]] Reactor& reactor() const { return Launcher::home().reactor(); }
  [[nodiscard]] FdContext& context() const { return *ref_.context; }

 private:
  friend class Triggers;

  void run() final;
  void leave_lists();

  const FdRef ref_;
  bool holds_runtime_;
  std::shared_ptr<Trigger> self_;
  std::array<FdWaitNode, 2> waiters_;
  WaitNode poker_;
};

}  // namespace fiberio::detail
