#include <fiberio/runtime/clock.h>

#include "base/simulation.h"

namespace fiberio {

[[gnu::tls_model("initial-exec")]] constinit thread_local detail::Simulation* detail::simulation =
    nullptr;

[[gnu::noinline]] TimePoint now() {
  if (detail::simulation != nullptr) [[unlikely]] {
    return detail::simulation->time;
  }
  return std::chrono::steady_clock::now();
}

}  // namespace fiberio
