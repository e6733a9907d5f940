#include <utility>

#include <fiberio/schedulers/detail/fatal.h>
#include <fiberio/wait/detail/cancel_scope.h>

#include "wait/waiter.h"

namespace fiberio::detail {
namespace {

constinit const std::atomic<Verdict> kBehindShield = Verdict::none;

}  // namespace

[[gnu::always_inline]] inline void CancelScope::nest_in(Waiter& waiter) {
  const CancelState outside = waiter.cancel_state();
  waiter_ = &waiter;
  enclosing_ = std::exchange(waiter.innermost_scope, this);
  verdict = kind_ == Kind::shield ? &kBehindShield : outside.verdict;
  deadline = kind_ == Kind::shield ? nullptr : outside.deadline;
  shields = outside.shields + (kind_ == Kind::shield ? 1 : 0);
  if (kind_ == Kind::timeout) own_deadline_.nest_in(std::exchange(deadline, &own_deadline_));
}

[[gnu::noinline]] CancelScope::CancelScope(Kind kind, TimePoint time)
    : own_deadline_(time), kind_(kind) {
  nest_in(Waiter::current_on_entry());
}

[[gnu::noinline]] CancelScope::~CancelScope() {
  if (waiter_ != &Waiter::current_on_entry()) {
    fatal("a Timeout or Shield ends on another fiber than it began on, as across co_await");
  }
  if (waiter_->innermost_scope != this) fatal("a Timeout or Shield ends out of its nesting order");
  waiter_->end_listeners_of(this);
  waiter_->innermost_scope = enclosing_;
  lock_.wait_until_unlocked();  // The reset that ended the block may be unfinished.
}

// While lifted, `enclosing_` points inward, which is the order that replace needs.
CancelScope* CancelScope::lift(Waiter& waiter, const CancelState* base) {
  CancelScope* lifted = nullptr;
  while (waiter.innermost_scope != base) {
    auto* top = const_cast<CancelScope*>(static_cast<const CancelScope*>(waiter.innermost_scope));
    if (top->kind_ == Kind::group) fatal("a Coroutine suspends inside with_scope");
    waiter.end_listeners_of(top);
    const SpinGuard guard(top->lock_);
    waiter.innermost_scope = std::exchange(top->enclosing_, lifted);
    top->waiter_ = nullptr;
    lifted = top;
  }
  return lifted;
}

void CancelScope::replace(Waiter& waiter, CancelScope* outermost) {
  while (CancelScope* next = outermost) {
    const SpinGuard guard(next->lock_);
    outermost = const_cast<CancelScope*>(static_cast<const CancelScope*>(next->enclosing_));
    next->nest_in(waiter);
  }
}

}  // namespace fiberio::detail
