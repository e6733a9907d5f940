#include <mutex>
#include <utility>

#include <fiberio/runtime/timeout.h>
#include <fiberio/schedulers/detail/fatal.h>

#include "wait/waiter.h"

namespace fiberio {
namespace detail {

inline void Guard::nest_in(Waiter& waiter) {
  waiter_ = &waiter;
  previous_ = std::exchange(waiter.innermost_, static_cast<Limit*>(this));
  outer = kind_ == Kind::shield ? nullptr : previous_;
  shields = static_cast<std::uint16_t>(previous_->shields + (kind_ == Kind::shield ? 1 : 0));
}

Guard::Guard(Kind kind, TimePoint time) : Limit{.deadline = time}, kind_(kind) {
  nest_in(Waiter::current());
}

Guard::~Guard() {
  if (waiter_->innermost_ != this) fatal("a Timeout or Shield ends out of its nesting order");
  waiter_->innermost_ = previous_;
  lock_.wait_until_unlocked();  // The reset that ended the block may be unfinished.
}

void Guard::move_deadline(TimePoint time) {
  const SpinGuard guard(lock_);
  // A wait that is due later than its alarm finds that out when the alarm rings.
  if (time < deadline.exchange(time) && waiter_ != nullptr) waiter_->nudge();
}

// While lifted, `previous_` points inward, which is the order that replace needs.
Guard* Guard::lift(Waiter& waiter, const Limit* base) {
  Guard* lifted = nullptr;
  while (waiter.innermost_ != base) {
    auto* top = static_cast<Guard*>(waiter.innermost_);
    const SpinGuard guard(top->lock_);
    waiter.innermost_ = std::exchange(top->previous_, static_cast<Limit*>(lifted));
    top->waiter_ = nullptr;
    lifted = top;
  }
  return lifted;
}

void Guard::replace(Waiter& waiter, Guard* outermost) {
  while (Guard* next = outermost) {
    const SpinGuard guard(next->lock_);
    outermost = static_cast<Guard*>(next->previous_);
    next->nest_in(waiter);
  }
}

}  // namespace detail

void Timeout::reset(Duration duration) {
  const detail::SimulationPoints points;
  move_deadline(duration.after(now()));
}

}  // namespace fiberio
