#pragma once

// with_scope ties fibers into a tree. An interruption is announced by walking down that tree, to
// raise the verdicts and wake whoever is parked.
//
// A waiter's lock guards its stack of open groups and their lists of members. The walk holds the
// locks along its path, parent before child; a child takes its parent's only while it holds none.
// So a listed child cannot finish, nor a group close, under the walk. A new group copies the
// verdict outside it under that lock, so it either starts out raised or is found by the walk. A
// raised group therefore has nothing below it left to raise, and later walks pass it by.

#include <atomic>

#include <boost/intrusive/list.hpp>

#include <fiberio/wait/detail/cancel_scope.h>
#include <fiberio/wait/detail/group_member.h>

#include "wait/waiter.h"

namespace fiberio::detail {

// A cancel scope that other fibers are members of.
class CancelGroup : public CancelScope {
 public:
  // Any thread. Cancels the waiter as a whole, with its descendants.
  static void cancel(Waiter& waiter);
  // The same, for a caller that holds a lock.
  static void cancel(Waiter& waiter, ListenerQueue& told);
  // Any thread, once a deadline has come closer. Has the waiter and its descendants look again.
  static void nudge(Waiter& waiter, ListenerQueue& told);

  // Any thread. Interrupts the waits inside the group, now and from now on.
  void raise(Verdict raised);
  void raise(Verdict raised, ListenerQueue& told);

 protected:
  CancelGroup();
  ~CancelGroup() { waiter_->end_listeners_of(this); }  // They look at its verdict.

  // Comes before destruction, once no member is left. It needs the owner's lock, as `members_`
  // does.
  void close() ABSL_NO_THREAD_SAFETY_ANALYSIS { waiter_->innermost_group = enclosing_group_; }

  boost::intrusive::list<GroupMember, boost::intrusive::constant_time_size<false>> members_;

 private:
  static void interrupt(Waiter& owner, const CancelGroup* end, Verdict raised,
                        WaitWord::Shields shields, ListenerQueue& told)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(owner.lock());
  template <class Enter, class Signal>
  static void walk(Waiter& top, const CancelGroup* end, Enter enter, Signal signal)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(top.lock());

  std::atomic<Verdict> own_verdict_ = Verdict::none;
  CancelGroup* enclosing_group_ = nullptr;  // Of the same waiter.
  // These are for the walk that holds the owner's lock.
  bool is_to_be_walked_ = false;
  GroupMember* walked_from_ = nullptr;  // The way back up.
};

}  // namespace fiberio::detail
