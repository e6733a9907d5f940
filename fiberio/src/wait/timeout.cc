#include <fiberio/runtime/timeout.h>

#include "wait/cancel_group.h"

namespace fiberio {

// A later deadline needs no announcing: a wait finds it when its alarm fires. The clock is read
// under the lock, so that renewals which race never move the deadline back.
void Timeout::reset(Duration duration) {
  const detail::SimulationPoints points;
  detail::ListenerQueue told;
  const detail::SpinGuard guard(lock_);
  const TimePoint time = duration.after(now());
  if (time >= own_deadline_.time.exchange(time) || waiter_ == nullptr) return;
  own_deadline_.outermost->is_shortened.store(true);
  detail::CancelGroup::nudge(*waiter_, told);
}

}  // namespace fiberio
