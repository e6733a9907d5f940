#pragma once

// Who is making a call, which decides whether a hook may park it.

#include <sys/types.h>

#include <atomic>

#include <absl/cleanup/cleanup.h>

#include "task/fiber_state.h"

namespace fiberio::detail::hooks {

struct ThreadState {
  bool in_signal_handler = false;
  // Not zero if this worker has forked since its last hooked call, and so may be the child. A vfork
  // child shares this memory, so only the kernel can tell.
  pid_t forked_from = 0;
  int calls_without_a_wait = 0;
};
// A hook never changes threads, so the compiler may keep this address.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local ThreadState this_thread;

inline FiberState* calling_fiber() {
  return WorkerSlot::current_on_entry() == nullptr ? nullptr : FiberState::current();
}

// Asks the kernel whether this is the child of the fork that `forked_from` records.
bool is_forked_child();

// These count the thread-level locks that the calling fiber holds; locks.cc says why. They are
// never inlined, since a fiber may have changed threads between the two.
void count_lock();
void count_unlock();

// Calls a function that runs the program's code under a lock of its own, as pthread_once does.
template <class Function, class... Args>
auto call_as_lock_holder(Function& function, Args... args) {
  count_lock();
  const absl::Cleanup unlock = count_unlock;
  return function(args...);
}

// Returns the calling fiber if it may be parked, or null if the call must pass straight through.
// `locks_given_up` is how many of the fiber's locks the call releases while it waits.
inline FiberState* hooked_fiber(int locks_given_up = 0) {
  FiberState* fiber = calling_fiber();
  if (fiber == nullptr || this_thread.in_signal_handler) return nullptr;
  if (!fiber->wants_hooks() || fiber->hooks_barred || fiber->locks_held != locks_given_up)
    return nullptr;
  return this_thread.forked_from != 0 && is_forked_child() ? nullptr : fiber;
}

// Whether the descriptor arena is this process's own, and not a parent's.
bool has_own_arena();
// The same for the fibers. A forked child has an arena at once, but fibers only with a new runtime.
bool has_runtime_in_this_process();
void note_runtime_in_this_process();

// These see to it that calls pass straight through in a forked child, and once exit has begun.
void watch_for_forks();
void watch_thread_for_exit();

// Set for good once a child process or an unhooked caller may be accepting beside the fibers. It
// orders nothing.
inline constinit std::atomic<bool> listeners_may_be_shared = false;

}  // namespace fiberio::detail::hooks
