#pragma once

// A suspended coroutine has no fiber, and so no CancelScope. An AwaitGroup is how the interruption
// of a sync_wait reaches the coroutines that it has started.
//
// A fiber-local names the group of the code that the fiber is running. sync_wait sets it while it
// starts its awaitable. A coroutine that suspends there becomes a Member, and the fiber that
// resumes it gets the same group, so membership lasts from one co_await to the next. Members share
// the group's ownership, since a detached coroutine may outlive the sync_wait.
//
// The group's lock guards its members. It is taken after an Event's, and before a fiber's.

#include <coroutine>
#include <memory>

#include <absl/functional/function_ref.h>

#include "wait/cancel_group.h"

namespace fiberio::detail {

// The wait of a suspended coroutine. Whoever claims its word owes `wait_node` a wake.
class StacklessWait : public Wakeable {
 public:
  // Ends the wait with an interruption, unless it has ended. Any thread.
  void interrupt(Outcome interruption, WakeList& chosen) {
    if (!wait_word().claim()) return;
    outcome_ = interruption;
    chosen.add(wait_node_);
  }

 protected:
  using Wakeable::Wakeable;
  ~StacklessWait() = default;

  Outcome outcome_ = Outcome::ok;
  WaitNode wait_node_{*this};
};

class AwaitGroup {
 public:
  // One coroutine, from its suspension until the fiber that resumes it is done with it.
  class Member : public UncheckedHook {
   public:
    // Null if the calling fiber is in no group. Only this allocates, so resuming needs no memory.
    static std::unique_ptr<Member> of_caller();

    explicit Member(std::shared_ptr<AwaitGroup> group);
    Member(const Member&) = delete;
    Member& operator=(const Member&) = delete;
    ~Member();

    // `wait` is open, and outlives this. It is interrupted at once if the group has been.
    void join(StacklessWait& wait, WakeList& chosen);
    // Resumes the coroutine on the calling fiber, which is new, and in the group from here on.
    void resume(std::coroutine_handle<> coroutine);

   private:
    friend class AwaitGroup;

    const std::shared_ptr<AwaitGroup> group_;
    std::unique_ptr<LocalSlot> slot_;  // For the fiber that will resume it.
    StacklessWait* wait_ = nullptr;
    CancelGroup* running_in_ = nullptr;
  };

  // Calls `start`, and returns the group of the coroutines that suspended in it, or null if none
  // did. It stops the process if one of them took a Timeout or Shield along.
  static std::shared_ptr<AwaitGroup> gather(absl::FunctionRef<void()> start);

  // Interrupts the members' waits, now and from now on.
  void interrupt(Outcome interruption);

 private:
  SpinLock lock_;
  Outcome interruption_ ABSL_GUARDED_BY(lock_) = Outcome::ok;
  boost::intrusive::list<Member, boost::intrusive::constant_time_size<false>> members_
      ABSL_GUARDED_BY(lock_);
};

// Resumes the coroutine, and stops the process if it then suspends with a Timeout or Shield.
void resume_checking_scopes(std::coroutine_handle<> coroutine);

}  // namespace fiberio::detail
