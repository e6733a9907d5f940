#include "file/off_worker.h"

#include <new>

#include "blocking/offload.h"
#include "runtime/runtime_state.h"
#include "task/fiber_state.h"

namespace fiberio::detail {

IoResult off_the_worker(absl::FunctionRef<IoResult()> call) try {
  IoResult result;
  const auto until_done = [&] {
    do {
      result = call();
    } while (result.error == EINTR);
  };
  const FiberState* fiber = FiberState::of(Waiter::current());
  if (fiber == nullptr || (simulation != nullptr && simulation->is_in_offloaded_call())) {
    until_done();
    return result;
  }
  const IoResult offloaded =
      offload_unless_interrupted(RuntimeState::of(fiber->host()), until_done);
  return offloaded.ok() ? result : offloaded;
} catch (const std::bad_alloc&) {
  return IoResult::failure(ENOMEM);
}

}  // namespace fiberio::detail
