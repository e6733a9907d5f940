#pragma once

#include <absl/container/inlined_vector.h>

#include <fiberio/hooks.h>

#include "wait/waiter.h"

namespace fiberio::detail::hooks {

// A library that makes a hooked call takes it for granted that it has a thread to itself. So
// whatever a hook does that can switch fibers is under one of these.
//
// It keeps the fiber on its thread, since the library may hold the address of errno. Unlike a Pin,
// it leaves the fiber's wakeups to the policy. It also takes the state that hooks::preserve has
// named off the thread, and puts that back at the end of the block.
class Tie {
 public:
  Tie() noexcept;
  Tie(const Tie&) = delete;
  Tie& operator=(const Tie&) = delete;
  ~Tie();

 private:
  Waiter& waiter_ = Waiter::current();
  const bool is_outermost_ = waiter_.pin() == kNoWorker;
  absl::InlinedVector<RestoreThreadState, 4> saved_;
};

}  // namespace fiberio::detail::hooks
