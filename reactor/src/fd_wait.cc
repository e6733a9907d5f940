#include <initializer_list>
#include <utility>

#include <fiberio/reactor/detail/fd_wait.h>

namespace fiberio::detail {

bool FdWait::can_share_line_with(const FdWait& other) const {
  const Wakeable& one = *runnable;
  const Wakeable& another = *other.runnable;
  return poller == other.poller && one.home() == another.home() && one.pin() == another.pin() &&
         one.is_movable() == another.is_movable() && one.priority() == another.priority() &&
         one.group() == another.group();
}

FdWait* FdWait::find_leader() const {
  if (poller == nullptr) return nullptr;  // A plain thread polls for itself.
  for (WaitNode& each : list().waiters()) {
    if (!static_cast<FdWaitNode&>(each).is_consumer) continue;
    if (auto& other = static_cast<FdWait&>(each); can_share_line_with(other)) return &other;
  }
  return nullptr;
}

// Puts this wait, with any followers of its own, at the end of the leader's line.
void FdWait::follow(FdWait& leader) {
  for (FdWait* each : {&leader, this}) {
    if (each->role_ == Role::alone) each->next_ = each->previous_ = each;
  }
  leader.role_ = Role::leader;
  role_ = Role::follower;
  std::swap(leader.previous_->next_, previous_->next_);
  std::swap(leader.previous_, previous_);
}

void FdWait::step_out_of_line() {
  previous_->next_ = next_;
  next_->previous_ = previous_;
  next_ = previous_ = this;
}

void FdWait::join_line() {
  WaitList& followers = ref.context->followers(direction);
  FdWait* leader = find_leader();
  if (leader == nullptr) {
    list().push(*this);
  } else if (!chosen) {
    follow(*leader);
    followers.push(*this);
  } else {
    // This one has been woken before, so it has waited longer than a leader that came meanwhile.
    leader->follow(*this);
    list().move_to(followers, *leader);
    list().push(*this);
  }
}

void FdWait::leave() {
  const SpinGuard guard(ref.context->lock());
  if (role_ != Role::follower) return list().leave(*this);
  ref.context->followers(direction).leave(*this);
  step_out_of_line();
  role_ = Role::alone;
}

void FdWait::pass_turn_slow() {
  WakeList next_leader({.reason = Wakeup::Reason::io, .fd = ref.fd});
  const SpinGuard guard(ref.context->lock());
  role_ = Role::alone;
  while (next_ != this) {
    FdWait& next = *next_;
    if (next.state == State::listed && ref.context->followers(direction).choose(next)) {
      step_out_of_line();
      next.role_ = next.next_ == &next ? Role::alone : Role::leader;
      return next_leader.add(next);
    }
    // Its wait has ended some other way, and it has yet to leave.
    next.step_out_of_line();
  }
}

}  // namespace fiberio::detail
