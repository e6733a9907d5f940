#include <absl/strings/str_cat.h>

#include <fiberio/runtime/pin.h>
#include <fiberio/runtime/this_fiber.h>

#include "task/executor.h"

namespace fiberio {

using detail::Waiter;

Pin::Pin() : former_(Waiter::current().pin()) {
  Waiter& waiter = Waiter::current();
  waiter.set_pin(waiter.worker());
}

Pin::~Pin() { Waiter::current().set_pin(former_); }

absl::Status this_fiber::move_to(int worker) {
  Waiter* fiber = &Waiter::current();
  if (!fiber->is_fiber()) return absl::FailedPreconditionError("move_to: the caller is no fiber");
  if (const auto& runtime = detail::Executor::of(fiber->host()); !runtime.has_worker(worker)) {
    return absl::InvalidArgumentError("move_to: " + runtime.describe_bad_worker(worker));
  }
  if (worker == fiber->worker()) return absl::OkStatus();
  if (fiber->pin() != kNoWorker) {
    return absl::FailedPreconditionError(
        absl::StrCat("move_to: the fiber is pinned to worker ", fiber->worker()));
  }
  fiber->set_pin(worker);
  fiber->yield();
  fiber->set_pin(kNoWorker);
  return absl::OkStatus();
}

}  // namespace fiberio
