#pragma once

// Who is making a call, which decides whether a hook may park it.

#include <sys/types.h>

#include <atomic>

#include "hooks/held_locks.h"
#include "task/fiber_state.h"

namespace fiberio::detail::hooks {

struct ThreadState {
  bool in_signal_handler = false;
  // This thread's id, if it has made a child, which may share this memory, and so may be that
  // child. Only the kernel can tell. It is zero again once the parent has found that the child is
  // done with it.
  pid_t forked_from = 0;
  bool child_may_remain = false;  // One such child has run beside its parent, and may still.
  int calls_without_a_wait = 0;
};
// A hook never changes threads, so the compiler may keep this address.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local ThreadState this_thread;

inline FiberState* calling_fiber() {
  return WorkerSlot::current_on_entry() == nullptr ? nullptr : FiberState::current();
}

// What the hooks know of this process. It is on a page that the kernel empties in every child that
// has memory of its own, however that was made. The pointer is set before main.
struct ProcessState {
  // These are the process's own id, since a child may also share this memory.
  std::atomic<pid_t> has_arena;
  std::atomic<pid_t> has_runtime;
};
extern constinit ProcessState* this_process;

// Asks the kernel whether this is the child of the fork that `forked_from` records.
bool is_forked_child();

// Returns the calling fiber if it may be parked, or null if the call must pass straight through.
// `locks_given_up` is how many of the fiber's locks the call releases while it waits.
inline FiberState* fiber_that_may_park(int locks_given_up = 0) {
  FiberState* fiber = calling_fiber();
  if (fiber == nullptr || this_thread.in_signal_handler) return nullptr;
  if (!fiber->wants_hooks() || fiber->hooks_barred || fiber->locks_held != locks_given_up)
    return nullptr;
  if (this_process->has_runtime.load(std::memory_order_relaxed) == 0) return nullptr;
  return this_thread.forked_from != 0 && is_forked_child() ? nullptr : fiber;
}

// Tells the watchdog that the calling fiber is in the call that `hook`, a function named hook_NAME,
// stands for. Returns the record for the caller to end, or null if there is no such fiber.
BlockedCall* record_blocked_call(const char* hook);

// These go around a call at which pthread_cancel may act, and threads/cancellation.h explains them.
// Either may unwind the fiber. The first returns null if there is nothing to end.
class CancellableRun;
CancellableRun* begin_cancellation_point();
void end_cancellation_point(CancellableRun& run);

// Every hook that may block is one, except those that glibc declares as never throwing.
enum class IsCancellationPoint : bool { no, yes };

// The caller of a hook that may block. It acts as a pointer to the fiber if that may be parked, and
// is null otherwise. A call that then passes through in a fiber keeps the worker, so it is on
// record for the watchdog while this object lasts. Make it in the hook itself, whose name it takes.
// Its constructor and destructor are where pthread_cancel unwinds a fiber.
class HookedFiber {
 public:
  [[gnu::always_inline]] explicit HookedFiber(int locks_given_up = 0,
                                              const char* hook = __builtin_FUNCTION(),
                                              IsCancellationPoint point = IsCancellationPoint::yes)
      : fiber_(fiber_that_may_park(locks_given_up)) {
    if (fiber_ == nullptr && WorkerSlot::current_on_entry() == nullptr) return;
    // A fiber that can be cancelled has a local.
    if ((fiber_ == nullptr || fiber_->locals != nullptr) && point == IsCancellationPoint::yes) {
      run_ = begin_cancellation_point();
    }
    if (fiber_ == nullptr) record_ = record_blocked_call(hook);
  }
  [[gnu::always_inline]] explicit HookedFiber(IsCancellationPoint point,
                                              const char* hook = __builtin_FUNCTION())
      : HookedFiber(0, hook, point) {}
  HookedFiber(const HookedFiber&) = delete;
  HookedFiber& operator=(const HookedFiber&) = delete;
  ~HookedFiber() noexcept(false) {
    if (record_ != nullptr) record_->end();
    if (run_ != nullptr) end_cancellation_point(*run_);
  }

  explicit operator bool() const { return fiber_ != nullptr; }
  FiberState& operator*() const { return *fiber_; }

 private:
  FiberState* const fiber_;
  BlockedCall* record_ = nullptr;
  CancellableRun* run_ = nullptr;
};

// Whether the descriptor arena is this process's own, and not a parent's.
bool has_own_arena();
// A handler may have interrupted the holder of a context's lock, and a vfork child's contexts are
// its parent's.
inline bool may_touch_contexts() { return !this_thread.in_signal_handler && has_own_arena(); }
// Whether the fibers are this process's own. A forked child has an arena at once, but fibers only
// with a new runtime.
bool has_runtime_in_this_process();
void note_runtime_in_this_process();

// These see to it that calls pass straight through in a forked child, and once exit has begun.
void watch_for_forks();
void watch_thread_for_exit();

// Set for good once a child process or an unhooked caller may be accepting beside the fibers. It
// orders nothing.
inline constinit std::atomic<bool> listeners_may_be_shared = false;
inline void note_child() { listeners_may_be_shared.store(true, std::memory_order_relaxed); }

}  // namespace fiberio::detail::hooks
