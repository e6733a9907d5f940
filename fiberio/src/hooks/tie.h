#pragma once

#include "wait/waiter.h"

namespace fiberio::detail::hooks {

// Keeps the fiber on its thread until the end of the block, since the library that has made a
// hooked call may hold the address of errno. Unlike a Pin, it leaves the fiber's wakeups to the
// policy.
class Tie {
 public:
  Tie() {
    if (!is_outermost_) return;
    waiter_.set_pin(waiter_.worker());
    waiter_.set_tied(true);
  }
  Tie(const Tie&) = delete;
  Tie& operator=(const Tie&) = delete;
  ~Tie() {
    if (!is_outermost_) return;
    waiter_.set_pin(kNoWorker);
    waiter_.set_tied(false);
  }

 private:
  Waiter& waiter_ = Waiter::current();
  const bool is_outermost_ = waiter_.pin() == kNoWorker;
};

}  // namespace fiberio::detail::hooks
