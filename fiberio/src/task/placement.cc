#include <absl/strings/str_cat.h>

#include <fiberio/runtime/pin.h>
#include <fiberio/runtime/this_fiber.h>

#include "runtime/runtime_state.h"

namespace fiberio {

using detail::RunnableAccess;
using detail::Waiter;

Pin::Pin() : former_(RunnableAccess::pin(Waiter::current())) {
  Waiter& waiter = Waiter::current();
  RunnableAccess::set_pin(waiter, waiter.worker());
}

Pin::~Pin() { RunnableAccess::set_pin(Waiter::current(), former_); }

absl::Status this_fiber::move_to(int worker) {
  detail::FiberState* fiber = Waiter::current().as_fiber();
  if (fiber == nullptr) return absl::FailedPreconditionError("move_to: the caller is no fiber");
  if (const auto& runtime = fiber->host().runtime(); !runtime.has_worker(worker)) {
    return absl::InvalidArgumentError("move_to: " + runtime.describe_bad_worker(worker));
  }
  if (worker == fiber->worker()) return absl::OkStatus();
  if (RunnableAccess::pin(*fiber) != kNoWorker) {
    return absl::FailedPreconditionError(
        absl::StrCat("move_to: the fiber is pinned to worker ", fiber->worker()));
  }
  RunnableAccess::set_pin(*fiber, worker);
  fiber->host().yield();
  RunnableAccess::set_pin(*fiber, kNoWorker);
  return absl::OkStatus();
}

}  // namespace fiberio
