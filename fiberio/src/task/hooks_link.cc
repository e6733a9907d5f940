#include "task/hooks_link.h"

#include <stdexcept>
#include <string>
#include <utility>

#include <fiberio/task/detail/hooks_block.h>
#include <fiberio/task/detail/spawner.h>

#include "task/fiber_state.h"

namespace fiberio::detail {

constinit HooksLink* hooks_observer = nullptr;

void require_hooks(const char* asker) {
  if (hooks_observer == nullptr) {
    throw std::invalid_argument(std::string(asker) +
                                " asks for the hooks, and the program is not linked with "
                                "fiberio::hooks (fiberio-hooks in pkg-config)");
  }
  hooks_observer->on_request();
}

Task& run_main(FiberHandle& handle, absl::FunctionRef<NewFiber()> create) {
  NewFiber created = {};
  const auto make = [&]() -> FiberState& {
    created = create();
    return *created.fiber;
  };
  const auto join = [&] {
    start_fiber(created);
    handle = FiberHandle(created.fiber);
    handle.join();
  };
  if (hooks_observer != nullptr && simulation == nullptr && Worker::current() == nullptr) {
    hooks_observer->on_run(make, join);
  } else {
    make();
    join();
  }
  return *created.task;
}

HooksBlock::HooksBlock(bool on) {
  if (on) require_hooks("hooks::On");
  FiberState* fiber = FiberState::current();
  if (fiber == nullptr) return;
  setting_ =
      fiber->nested_stack != nullptr ? &fiber->nested_stack->hooks_block : &fiber->hooks_block;
  former_ = std::exchange(*setting_, on);
}

}  // namespace fiberio::detail
