#pragma once

// pthread_cancel, for a thread that is inside Runtime::run.
//
// glibc would unwind that thread's own stack, where only the library's code is waiting, and it
// would mark as exiting a thread that may still have to drive a worker. So the request is kept from
// glibc, and run's fiber acts on it in the thread's place:
//
//   1. Each hooked call of that fiber that is a cancellation point runs under a deadline, which is
//      infinitely far until a request sets it to the past. So the request ends a wait as a Timeout
//      would, and touches no wait outside such a call.
//   2. A cancellation point unwinds the fiber if it finds a request as it begins, or if its wait
//      was interrupted. One that has done its work leaves the request to the next.
//   3. Once the fiber has ended, the thread exits from its own stack.
//
// The request and the deadlines are seq_cst, for the reason that WaitWord gives.

#include <pthread.h>
#include <unwind.h>

#include <atomic>

#include <absl/functional/function_ref.h>

#include <fiberio/wait/detail/cancel_scope.h>

#include "task/fiber_state.h"

namespace fiberio::detail::hooks {

// One call of Runtime::run by a plain thread. Its fiber alone uses it, except where noted.
class CancellableRun {
 public:
  CancellableRun();

  // The run that the calling fiber was made for, or null.
  static CancellableRun* current();
  // See HooksLink::on_run.
  static void perform(absl::FunctionRef<FiberState&()> create, absl::FunctionRef<void()> join);

  // Any thread, under the lock of the list of threads.
  void request(ListenerQueue& told);

  // Unwinds the fiber if there is a request that it may act on.
  void test();
  // begin_point returns false if the call is no cancellation point after all. Otherwise end_point
  // must follow. Either may unwind the fiber.
  bool begin_point();
  void end_point();
  // Null outside a cancellation point.
  [[nodiscard]] const Deadline* deadline() const { return is_in_point_ ? &alone_ : nullptr; }

  // Goes on to the next of `cleanups`, or else to the end of the fiber. See cleanups.cc.
  [[noreturn]] void unwind();

  int cancel_state = PTHREAD_CANCEL_ENABLE;
  __pthread_unwind_buf_t* cleanups = nullptr;  // The innermost.

 private:
  void adopt(FiberState& fiber);
  [[nodiscard]] bool may_act() const {
    return cancel_state == PTHREAD_CANCEL_ENABLE && !has_acted_ && !fiber_->is_destroying_locals;
  }

  FiberState* fiber_ = nullptr;  // It is set under the lock of the list of threads.
  std::atomic<bool> is_requested_ = false;
  bool has_acted_ = false;
  _Unwind_Exception unwinding_ = {};

  // The request's deadline, by itself and chained to those of the fiber's own Timeouts.
  Deadline alone_{TimePoint::max()};
  Deadline chained_{TimePoint::max()};

  // These are for the cancellation point that is under way.
  bool is_in_point_ = false;
  bool had_seen_interruption_ = false;
  CancelState scope_;
  const CancelState* enclosing_ = nullptr;
};

// The calling thread is a runtime's own, so pthread_cancel must refuse it from now on.
void note_worker_thread();

// A Shield that lets only pthread_cancel through, for a wait that cannot report an interruption.
class ShieldExceptFromCancel : CancelScope {
 public:
  ShieldExceptFromCancel() : CancelScope(Kind::shield) { deadline = request_deadline(); }

  // Null unless the calling fiber is at a cancellation point of a run.
  static const Deadline* request_deadline() {
    const CancellableRun* run = CancellableRun::current();
    return run != nullptr ? run->deadline() : nullptr;
  }
};

}  // namespace fiberio::detail::hooks
