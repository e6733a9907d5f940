#include <fiberio/hooks.h>

#include "runtime/worker.h"

namespace fiberio::hooks {

Off::Off() : fiber_(detail::Worker::current_fiber()) {
  if (fiber_ != nullptr) ++fiber_->hooks_off;
}

Off::~Off() {
  if (fiber_ != nullptr) --fiber_->hooks_off;
}

}  // namespace fiberio::hooks
