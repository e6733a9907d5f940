#include "hooks/threads/on_thread.h"

#include <cerrno>
#include <exception>
#include <optional>

#include <absl/cleanup/cleanup.h>

#include <fiberio/runtime/timeout.h>

#include "hooks/caller.h"
#include "hooks/waiting_thread.h"

namespace fiberio::detail::hooks {

void call_on_thread(FiberState& /*fiber*/, const char* hook, absl::FunctionRef<void()> call) {
  const absl::Cleanup restore = [callers_errno = errno] { errno = callers_errno; };
  std::optional<WaitingThread> thread;
  try {
    if (simulation == nullptr) thread.emplace(call);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): there is no thread, as below.
  }
  if (!thread) return block_instead(hook, call);
  const Shield shield;
  thread->wait();
}

void block_instead(const char* hook, absl::FunctionRef<void()> call) {
  const absl::Cleanup end = [record = record_blocked_call(hook)] {
    if (record != nullptr) record->end();
  };
  call();
}

}  // namespace fiberio::detail::hooks
