#include "hooks/threads/on_thread.h"

#include <cerrno>
#include <exception>
#include <optional>

#include <absl/cleanup/cleanup.h>

#include "hooks/caller.h"
#include "hooks/threads/cancellation.h"
#include "hooks/waiting_thread.h"

namespace fiberio::detail::hooks {

void call_on_thread(FiberState& fiber, const char* hook, absl::FunctionRef<void()> call) {
  const absl::Cleanup restore = [callers_errno = errno] { errno = callers_errno; };
  bool has_returned = false;
  const auto call_and_note = [&] {
    call();
    has_returned = true;
  };
  std::optional<WaitingThread> thread;
  try {
    if (simulation == nullptr) thread.emplace(call_and_note);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): there is no thread, as below.
  }
  if (!thread) return block_instead(hook, call);
  const ShieldExceptFromCancel shield;
  if (thread->wait().ok()) return;
  thread.reset();
  // A call that has taken effect after all leaves the request to the next cancellation point.
  if (has_returned) fiber.exchange_saw_interruption(false);
}

void block_instead(const char* hook, absl::FunctionRef<void()> call) {
  const absl::Cleanup end = [record = record_blocked_call(hook)] {
    if (record != nullptr) record->end();
  };
  call();
}

}  // namespace fiberio::detail::hooks
