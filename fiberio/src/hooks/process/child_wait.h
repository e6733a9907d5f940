#pragma once

// How the hooks that wait for a child process do their waiting. A program that is refused such a
// wait leaves a zombie, so where no thread can be had for it, it blocks the worker.

#include <exception>
#include <optional>

#include <absl/functional/function_ref.h>

#include <fiberio/hooks.h>

#include "hooks/call.h"
#include "hooks/waiting_thread.h"

namespace fiberio::detail::hooks {

// Parks the fiber while a WaitingThread makes the call. Returns nothing if it cannot start one.
inline std::optional<IoResult> wait_on_thread(absl::FunctionRef<void()> call) {
  try {
    return WaitingThread(call).wait();
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

// Makes the call on the worker itself, on record for the watchdog under the name of the hook.
inline void block_worker(const char* hook, absl::FunctionRef<void()> call) {
  const fiberio::hooks::Off off;
  const HookedFiber blocked(0, hook);
  call();
}

}  // namespace fiberio::detail::hooks
