#pragma once

// A thread's locks know nothing of fibers. If their holder were parked, the next fiber on its
// worker would either block the thread for good or, with a recursive lock, walk in. So each fiber
// counts those that it holds, and meanwhile its calls pass straight through.

#include <absl/cleanup/cleanup.h>

#include "task/fiber_state.h"
#include "worker/blocked_call.h"

namespace fiberio::detail::hooks {

// These do nothing outside a fiber. They are never inlined, since a fiber may have changed threads
// between the two.
void count_lock(ThreadLock lock);
void count_unlock(const void* address);

// Returns the lock that the calling fiber took last, of those that it still holds.
ThreadLock latest_lock(const FiberState& fiber);

// Calls a function that runs the program's code under a lock of its own, as pthread_once does.
template <class Function, class... Args>
auto call_as_lock_holder(ThreadLock lock, Function& function, Args... args) {
  count_lock(lock);
  const absl::Cleanup unlock = [&] { count_unlock(lock.address); };
  return function(args...);
}

}  // namespace fiberio::detail::hooks
