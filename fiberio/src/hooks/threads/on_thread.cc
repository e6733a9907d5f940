#include "hooks/threads/on_thread.h"

#include <cerrno>
#include <optional>

#include <absl/cleanup/cleanup.h>

#include "hooks/threads/cancellation.h"
#include "hooks/waiting_thread.h"

namespace fiberio::detail::hooks {

void call_on_thread(FiberState& fiber, const char* hook, absl::FunctionRef<void()> call) {
  const absl::Cleanup restore = [callers_errno = errno] { errno = callers_errno; };
  if (simulation != nullptr) return block_worker(hook, call);
  const ShieldExceptFromCancel shield;
  bool has_returned = false;
  const std::optional<IoResult> waited = wait_on_thread([&] {
    call();
    has_returned = true;
  });
  if (!waited) return block_worker(hook, call);
  // A call that has taken effect after all leaves the request to the next cancellation point.
  if (!waited->ok() && has_returned) fiber.exchange_saw_interruption(false);
}

}  // namespace fiberio::detail::hooks
