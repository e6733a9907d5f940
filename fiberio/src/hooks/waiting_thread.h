#pragma once

// Some waits have no event that a reactor could watch for, such as the wait for a file lock. The
// hook then has a thread make the kernel's own blocking call, and parks its fiber meanwhile.

#include <optional>

#include <absl/functional/any_invocable.h>
#include <absl/functional/function_ref.h>

#include <fiberio/reactor/detail/io_result.h>
#include <fiberio/runtime/clock.h>

#include "blocking/blocking_call.h"

namespace fiberio::detail::hooks {

// A thread that makes one blocking call, with every signal blocked. It lasts no longer than this
// object, so the call may use its caller's variables.
//
// The thread is ended by pthread_cancel, so the call must block at a cancellation point. glibc may
// act on a cancellation just after the syscall has taken effect, and its result is then lost. The
// call must therefore consume nothing, or leave a trace that the caller looks for afterwards.
class WaitingThread {
 public:
  // Throws std::system_error or std::bad_alloc.
  explicit WaitingThread(absl::AnyInvocable<void()> call);
  WaitingThread(const WaitingThread&) = delete;
  WaitingThread& operator=(const WaitingThread&) = delete;
  ~WaitingThread() { thread_.cancel(); }

  // Parks the fiber until the call has returned, which gives ok, or until it is interrupted or the
  // time `end`, which gives Outcome::elapsed.
  IoResult wait(TimePoint end = TimePoint::max());

 private:
  BlockingThread thread_;
};

// Parks the fiber while a WaitingThread makes the call. Returns nothing if it cannot start one.
std::optional<IoResult> wait_on_thread(absl::FunctionRef<void()> call);

// For a wait that must not fail even then. It makes the call on the worker itself, on record for
// the watchdog under the name of the hook.
void block_worker(const char* hook, absl::FunctionRef<void()> call);

}  // namespace fiberio::detail::hooks
