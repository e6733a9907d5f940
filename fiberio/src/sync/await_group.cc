#include "sync/await_group.h"

#include <utility>

#include <absl/cleanup/cleanup.h>

#include <fiberio/schedulers/detail/fatal.h>

namespace fiberio::detail {
namespace {

// The group of the code that a fiber is running.
struct CurrentGroup {
  bool exists = false;
  std::shared_ptr<AwaitGroup> group;  // It is made for its first member.
};

class GroupSlot final : public LocalSlot {
 public:
  static Key key() {
    static const Key made = new_key();
    return made;
  }
  static GroupSlot* of_caller() { return static_cast<GroupSlot*>(find(key())); }

  explicit GroupSlot(CurrentGroup initial = {}) : current(std::move(initial)) {}

  CurrentGroup current;

 private:
  void destroy_value() override { current = {}; }
};

CurrentGroup& callers_group() {
  LocalSlot* slot = GroupSlot::of_caller();
  if (slot == nullptr) slot = LocalSlot::add(GroupSlot::key(), std::make_unique<GroupSlot>());
  return static_cast<GroupSlot*>(slot)->current;
}

// The scope through which a member's fiber is interrupted.
class MemberScope final : public CancelGroup {
 public:
  MemberScope() = default;
  MemberScope(const MemberScope&) = delete;
  MemberScope& operator=(const MemberScope&) = delete;
  ~MemberScope() {
    const SpinGuard guard(waiter_->lock());
    close();
  }
};

Verdict verdict_for(Outcome interruption) {
  return interruption == Outcome::cancelled ? Verdict::cancelled : Verdict::expired;
}

// A scope that is left over lies in a suspended frame, which another fiber may be about to run.
void call_checking_scopes(absl::FunctionRef<void()> run_coroutine) {
  const CancelState* before = Waiter::current().innermost_scope;
  run_coroutine();
  if (Waiter::current().innermost_scope != before) {
    fatal("a Timeout or Shield is held across co_await");
  }
}

}  // namespace

void resume_checking_scopes(std::coroutine_handle<> coroutine) { call_checking_scopes(coroutine); }

std::shared_ptr<AwaitGroup> AwaitGroup::gather(absl::FunctionRef<void()> start) {
  std::shared_ptr<AwaitGroup> group;
  if (!Waiter::current().is_fiber()) {  // There a Future does not suspend its coroutine.
    call_checking_scopes(start);
    return group;
  }
  {
    CurrentGroup outer = std::exchange(callers_group(), {.exists = true, .group = nullptr});
    const absl::Cleanup restore = [&] {
      group = std::exchange(callers_group(), std::move(outer)).group;
    };
    call_checking_scopes(start);
  }
  return group;
}

void AwaitGroup::interrupt(Outcome interruption) {
  ListenerQueue told;
  WakeList chosen;
  const SpinGuard guard(lock_);
  interruption_ = interruption;
  for (const Member& member : members_) {
    member.wait_->interrupt(interruption, chosen);
    if (member.running_in_ != nullptr) member.running_in_->raise(verdict_for(interruption), told);
  }
}

std::unique_ptr<AwaitGroup::Member> AwaitGroup::Member::of_caller() {
  GroupSlot* slot = GroupSlot::of_caller();
  if (slot == nullptr || !slot->current.exists) return nullptr;
  if (slot->current.group == nullptr) slot->current.group = std::make_shared<AwaitGroup>();
  return std::make_unique<Member>(slot->current.group);
}

AwaitGroup::Member::Member(std::shared_ptr<AwaitGroup> group)
    : group_(std::move(group)), slot_(std::make_unique<GroupSlot>(CurrentGroup{true, group_})) {}

AwaitGroup::Member::~Member() {
  if (wait_ == nullptr) return;
  const SpinGuard guard(group_->lock_);
  group_->members_.erase(group_->members_.iterator_to(*this));
}

void AwaitGroup::Member::join(StacklessWait& wait, WakeList& chosen) {
  const SpinGuard guard(group_->lock_);
  wait_ = &wait;
  group_->members_.push_back(*this);
  if (group_->interruption_ != Outcome::ok) wait.interrupt(group_->interruption_, chosen);
}

void AwaitGroup::Member::resume(std::coroutine_handle<> coroutine) {
  LocalSlot::add(GroupSlot::key(), std::move(slot_));
  MemberScope scope;
  {
    const SpinGuard guard(group_->lock_);
    running_in_ = &scope;
    if (group_->interruption_ != Outcome::ok) scope.raise(verdict_for(group_->interruption_));
  }
  const absl::Cleanup leave = [this] {
    const SpinGuard guard(group_->lock_);
    group_->members_.erase(group_->members_.iterator_to(*this));
    wait_ = nullptr;
    running_in_ = nullptr;
  };
  resume_checking_scopes(coroutine);
}

}  // namespace fiberio::detail
