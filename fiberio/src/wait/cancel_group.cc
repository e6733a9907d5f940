#include "wait/cancel_group.h"

#include <iterator>
#include <utility>

namespace fiberio::detail {
namespace {

void nudge_wait(Waiter& waiter) {
  if (waiter.wait_word().nudge()) waiter.schedule({.reason = Wakeup::Reason::timer});
}

}  // namespace

CancelGroup::CancelGroup() : CancelScope(Kind::group) {
  const SpinGuard guard(waiter_->lock());
  own_verdict_.store(std::exchange(verdict, &own_verdict_)->load(), std::memory_order_relaxed);
  enclosing_group_ = std::exchange(waiter_->innermost_group, this);
}

// Goes through the groups of `top`, from the innermost out to `end`, and down into each for which
// enter(group) is true. It calls signal(waiter) once all that waiter's groups have been entered, so
// that a wait which it ends finds their verdicts raised. That comes before the descendants' turn,
// or their reaction could end the wait some other way. It does not recurse, since the tree may be
// deeper than the caller's stack.
template <class Enter, class Signal>
void CancelGroup::walk(Waiter& top, const CancelGroup* end, Enter enter,
                       Signal signal) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  const auto visit = [&](Waiter& waiter, const CancelGroup* last) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    for (CancelGroup* each = waiter.innermost_group; each != last; each = each->enclosing_group_) {
      each->is_to_be_walked_ = enter(*each) && !each->members_.empty();
    }
    signal(waiter);
    return waiter.innermost_group;
  };
  GroupMember* member = nullptr;  // Whose groups it is going through, or null for `top`.
  CancelGroup* group = visit(top, end);
  while (member != nullptr || group != end) {
    if (group != nullptr) {
      if (!group->is_to_be_walked_) {
        group = group->enclosing_group_;
        continue;
      }
      group->walked_from_ = std::exchange(member, &group->members_.front());
    } else {
      member->waiter->lock().unlock();
      group = member->group;
      if (member == &group->members_.back()) {
        member = group->walked_from_;
        group = group->enclosing_group_;
        continue;
      }
      member = &*std::next(group->members_.iterator_to(*member));
    }
    member->waiter->lock().lock();
    group = visit(*member->waiter, nullptr);
  }
}

// The verdict comes from outside `shields` Shields, and does not pass any more of them.
void CancelGroup::interrupt(Waiter& owner, const CancelGroup* end, Verdict raised,
                            WaitWord::Shields shields, ListenerQueue& told) {
  const auto raise_group = [&](CancelGroup& group) {
    if (group.shields > shields || group.own_verdict_.load() >= raised) return false;
    group.own_verdict_.store(raised);
    return true;
  };
  walk(owner, end, raise_group, [&](Waiter& waiter) {
    told.add_all(waiter.listeners());
    if (raised == Verdict::expired) return nudge_wait(waiter);
    if (waiter.wait_word().cancel(shields)) WaitNode(waiter).wake();
  });
}

void CancelGroup::raise(Verdict raised) {
  ListenerQueue told;
  raise(raised, told);
}

void CancelGroup::raise(Verdict raised, ListenerQueue& told) {
  Waiter& owner = *waiter_;
  const SpinGuard guard(owner.lock());  // The owner takes it before it destroys the group.
  if (own_verdict_.load() < raised) interrupt(owner, enclosing_group_, raised, shields, told);
}

void CancelGroup::cancel(Waiter& waiter) {
  ListenerQueue told;
  cancel(waiter, told);
}

void CancelGroup::cancel(Waiter& waiter, ListenerQueue& told) {
  const SpinGuard guard(waiter.lock());
  if (waiter.own_verdict.exchange(Verdict::cancelled) == Verdict::cancelled) return;
  interrupt(waiter, nullptr, Verdict::cancelled, 0, told);
}

// A needless nudge is harmless, so this does not work out which of them the deadline binds.
void CancelGroup::nudge(Waiter& waiter, ListenerQueue& told) {
  const SpinGuard guard(waiter.lock());
  walk(
      waiter, nullptr, [](CancelGroup& /*group*/) { return true; },
      [&](Waiter& each) {
        told.add_all(each.listeners());
        nudge_wait(each);
      });
}

}  // namespace fiberio::detail
