#pragma once

#include <fiberio/runtime/clock.h>
#include <fiberio/wait/detail/cancel_scope.h>

namespace fiberio {

// Bounds every wait of this fiber or thread until the end of the block. Once the deadline has
// passed, each wait yields and fails with kDeadlineExceeded, even if its event is ready. Timeouts
// nest, and the earliest wins.
class Timeout : detail::CancelScope {
 public:
  [[nodiscard]] explicit Timeout(Duration duration) : Timeout(duration.after(now())) {}
  [[nodiscard]] explicit Timeout(TimePoint time) : CancelScope(Kind::timeout, time) {}

  // Moves the deadline to `duration` from now, even if it had passed. Waits under way follow. Any
  // fiber or thread may call it while the Timeout exists.
  void reset(Duration duration);

  [[nodiscard]] bool expired() const {
    const TimePoint time = now();
    return time >= own_deadline_.time.load();
  }
};

// Hides cancellation and outer Timeouts until the end of the block, so that clean-up can wait.
// Timeouts made inside it apply.
class Shield : detail::CancelScope {
 public:
  [[nodiscard]] Shield() : CancelScope(Kind::shield) {}
};

}  // namespace fiberio
