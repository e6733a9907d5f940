#pragma once

#include <fiberio/schedulers/detail/observer.h>

namespace fiberio::detail {

// The observer of fiberio::hooks, which sets this before main. Null if the hooks are not linked.
extern constinit Observer* hooks_observer;

// Throws unless the hooks work. `asker` is the option or class that asks for them.
void require_hooks(const char* asker);

}  // namespace fiberio::detail
