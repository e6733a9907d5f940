#include "hooks/caller.h"

#include <string_view>

namespace fiberio::detail::hooks {

BlockedCall* record_blocked_call(const char* hook) {
  const FiberState* fiber = calling_fiber();
  // A handler would overwrite the call that it has interrupted. A child that shares this memory
  // may never return from its call.
  if (fiber == nullptr || this_thread.in_signal_handler || this_thread.forked_from != 0) {
    return nullptr;
  }
  BlockedCall& record = fiber->host().blocked_call;
  record.begin(hook + std::string_view("hook_").size(), latest_lock(*fiber));
  return &record;
}

}  // namespace fiberio::detail::hooks
