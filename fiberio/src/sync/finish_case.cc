#include <fiberio/schedulers/detail/fatal.h>
#include <fiberio/sync/detail/finish_case.h>

#include "base/words.h"
#include "task/fiber_state.h"

namespace fiberio::detail {

// The checks are here and not in the constructor, so that `.when(false)` can leave out an empty
// Fiber.
SelectCase::Binding FinishCase::bind() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  if (fiber_ == nullptr) fatal("on_finish of a Fiber that is empty or detached");
  if (fiber_ == FiberState::current()) {
    fatal("fiber " + in_quotes(fiber_->name()) + " selects on its own end");
  }
  return {Awaited::fiber("join", fiber_), &fiber_->lock(), &fiber_->joiners, &wait_node_};
}

// The flag is set under the fiber's lock, which select holds, so the load need order nothing.
bool FinishCase::try_commit(WakeList& /*chosen*/) {
  return fiber_->is_finished.load(std::memory_order_relaxed);
}

}  // namespace fiberio::detail
