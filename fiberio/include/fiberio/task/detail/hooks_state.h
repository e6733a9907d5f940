#pragma once

#include <absl/functional/any_invocable.h>

namespace fiberio::detail {

using RestoreThreadState = absl::AnyInvocable<void()>;
// Takes some state off the thread, and returns the function that puts it back.
using SaveThreadState = absl::AnyInvocable<RestoreThreadState() const>;

// Keeps `save` for the life of the process. fiberio::hooks defines this.
void add_thread_state(SaveThreadState save);

}  // namespace fiberio::detail
