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
      const SpinGuard trigger_guard(trigger.lock());
      trigger.stop(chosen);
    }
  }

 private:
  Registry& registry_;
  SpinLock lock_;
  bool shut_down_ ABSL_GUARDED_BY(lock_) = false;
  boost::intrusive::list<Trigger, boost::intrusive::base_hook<TriggerHook>> triggers_
      ABSL_GUARDED_BY(lock_);
};

Trigger::Trigger(RuntimeState& runtime, const std::string& name, FdRef ref, bool holds_up_drain)
    : Wakeable([](Wakeable& self) { static_cast<Trigger&>(self).launch(); }),
      Launcher(runtime.home_for_callback(ref.fd), name, ref.fd, false),
      state_(FdState::of(ref)),
      ref_(ref),
      holds_runtime_(holds_up_drain) {}

absl::Status Trigger::start(const std::shared_ptr<Trigger>& trigger) {
  if (!RuntimeState::of(trigger->Launcher::home()).service<Triggers>().add(*trigger)) {
    return absl::FailedPreconditionError(trigger->describe() + ": the runtime is shutting down");
  }
  trigger->self_ = trigger;
  absl::Status status = trigger->begin();
  if (!status.ok()) trigger->finish();
  return status;
}

void Trigger::finish() {
  const std::shared_ptr<Trigger> self = std::move(self_);
  RuntimeState::of(Launcher::home()).service<Triggers>().remove(*this);
}

// A step looks at the descriptor under the lock, so no event can have come since it looked.
IoResult Trigger::wait(bool for_reading, bool for_writing) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  for (const Direction direction : kDirections) {
    if (!(direction == Direction::read ? for_reading : for_writing)) continue;
    FdWait& side = waits_[static_cast<std::size_t>(direction)].emplace(ref_, direction);
    side.runnable = this;
    side.is_callback = true;
    side.note_edges();
    if (const IoResult prepared = side.prepare(&reactor()); !prepared.would_block()) {
      leave_lists();
      return prepared;
    }
    side.list().push(side);
  }
  // Opening the wait last is safe here, since every claim needs the lock.
  wait_word().open(WaitWord::kUninterruptible);
  return kWouldBlock;
}

void Trigger::leave_lists() {
  for (std::optional<FdWait>& side : waits_) {
    if (side) side->list().leave(*side);
  }
}

void Trigger::poke(WakeList& chosen) {
  if (wait_word().claim()) chosen.add(poker_);
}

void Trigger::run() {
  lock().lock();
  leave_lists();
  step();
}

}  // namespace fiberio::detail
