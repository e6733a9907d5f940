#include "callbacks/trigger.h"

namespace fiberio::detail {

// The unfinished triggers of one runtime. Its lock comes before any descriptor's.
class Triggers final : public Service {
 public:
  static constexpr Kind kKind = Kind::triggers;

  explicit Triggers(RuntimeState& runtime) : registry_(runtime.registry()) {}

  bool add(Trigger& trigger) {
    const SpinGuard guard(lock_);
    if (shut_down_) return false;
    triggers_.push_back(trigger);
    if (trigger.holds_runtime_) registry_.hold();
    return true;
  }

  void remove(Trigger& trigger) {
    const SpinGuard guard(lock_);
    triggers_.erase(triggers_.iterator_to(trigger));
    if (trigger.holds_runtime_) registry_.release();
  }

  void shut_down() override {
    WakeList chosen;
    const SpinGuard guard(lock_);
    shut_down_ = true;
    for (Trigger& trigger : triggers_) {
      // Another thread may have claimed its wait and not yet have launched its step.
      if (!std::exchange(trigger.holds_runtime_, true)) registry_.hold();
      const SpinGuard trigger_guard(trigger.context().lock());
      trigger.stop(chosen);
    }
  }

 private:
  Registry& registry_;
  SpinLock lock_;
  bool shut_down_ = false;
  boost::intrusive::list<Trigger, boost::intrusive::base_hook<TriggerHook>> triggers_;
};

Trigger::Trigger(RuntimeState& runtime, const std::string& name, FdRef ref, bool holds_up_drain)
    : Wakeable([](Wakeable& self) { static_cast<Trigger&>(self).launch(); }),
      Launcher(runtime.home_for_callback(ref.fd), name, ref.fd, false),
      ref_(ref),
      holds_runtime_(holds_up_drain),
      poker_(*this) {
  for (FdWaitNode& wait_node : waiters_) {
    wait_node.runnable = this;
    wait_node.reactor = &reactor();
    wait_node.is_trigger = true;
  }
}

bool Trigger::enrol(std::shared_ptr<Trigger> self) {
  if (!RuntimeState::of(Launcher::home()).service<Triggers>().add(*this)) return false;
  self_ = std::move(self);
  return true;
}

void Trigger::finish() {
  const std::shared_ptr<Trigger> self = std::move(self_);
  RuntimeState::of(Launcher::home()).service<Triggers>().remove(*this);
}

int Trigger::wait(bool for_reading, bool for_writing) {
  const std::array wanted = {for_reading, for_writing};
  int error = 0;
  for (const Direction direction : kDirections) {
    const auto index = static_cast<std::size_t>(direction);
    if (wanted[index] && error == 0) error = context().watch(direction, reactor());
    if (wanted[index] && error == 0) context().waiters(direction).push(waiters_[index]);
  }
  // Opening last is safe here, since every claim needs the lock.
  if (error == 0) {
    wait_word().open(WaitWord::kUninterruptible);
  } else {
    leave_lists();
  }
  return error;
}

void Trigger::leave_lists() {
  for (const Direction direction : kDirections) {
    context().waiters(direction).leave(waiters_[static_cast<std::size_t>(direction)]);
  }
}

void Trigger::poke(WakeList& chosen) {
  if (wait_word().claim()) chosen.add(poker_);
}

void Trigger::run() {
  Lock lock(context().lock());
  leave_lists();
  step(lock);
}

}  // namespace fiberio::detail
