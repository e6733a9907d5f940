#include "hooks/waiting_thread.h"

#include <pthread.h>

#include <exception>
#include <utility>

#include <fiberio/runtime/timeout.h>

#include "base/signals_blocked.h"
#include "hooks/caller.h"
#include "hooks/tie.h"
#include "task/hooks_link.h"

namespace fiberio::detail::hooks {
namespace {

BlockingThread start_without_signals(absl::AnyInvocable<void()> call) {
  refuse_in_simulation("a hooked call that waits in the kernel");
  const SignalsBlocked blocked;
  return {"fiberio-wait", std::move(call)};
}

}  // namespace

WaitingThread::WaitingThread(absl::AnyInvocable<void()> call)
    : thread_(start_without_signals(std::move(call))) {}

IoResult WaitingThread::wait(TimePoint end) {
  const Tie tie;
  {
    const Timeout timeout(end);
    if (thread_.call().finished.wait().ok()) return {};
  }
  const Outcome interruption = Waiter::current().interruption();
  return IoResult::of(interruption != Outcome::ok ? interruption : Outcome::elapsed);
}

std::optional<IoResult> wait_on_thread(absl::FunctionRef<void()> call) {
  try {
    return WaitingThread(call).wait();
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

void block_worker(const char* hook, absl::FunctionRef<void()> call) {
  const HooksOff off;
  const HookedFiber blocked(0, hook);
  call();
}

}  // namespace fiberio::detail::hooks
