#pragma once

#include <absl/functional/function_ref.h>

#include <fiberio/schedulers/detail/observer.h>
#include <fiberio/task/detail/hooks_block.h>

namespace fiberio::detail {

class FiberState;

// What the core tells fiberio::hooks.
class HooksLink : public Observer {
 public:
  // A plain thread has called Runtime::run. This must call `create`, which makes the fiber, and
  // then `join`, which launches and joins it. Either may throw, and this may end the thread.
  virtual void on_run(absl::FunctionRef<FiberState&()> create, absl::FunctionRef<void()> join) = 0;

 protected:
  ~HooksLink() = default;
};

// The observer of fiberio::hooks, which sets this before main. Null if the hooks are not linked.
extern constinit HooksLink* hooks_observer;

// hooks::Off, for the library's own calls that the hooks must neither park nor cancel.
struct HooksOff : HooksBlock {
  HooksOff() : HooksBlock(false) {}
};

// Throws unless the hooks work. `asker` is the option or class that asks for them.
void require_hooks(const char* asker);

}  // namespace fiberio::detail
