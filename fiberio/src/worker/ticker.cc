#include "worker/ticker.h"

#include <fiberio/schedulers/detail/dispatcher.h>

namespace fiberio::detail {

void Ticker::acknowledge() {
  const std::lock_guard guard(mutex_);
  timer_.set(TimePoint::max());
  next_tick_.store(TimePoint::max(), std::memory_order_relaxed);
  fence();
}

void Ticker::advance_to(TimePoint time) {
  const std::lock_guard guard(mutex_);
  if (next_tick_.load(std::memory_order_relaxed) <= time) return;
  timer_.set(time);
  next_tick_.store(time, std::memory_order_relaxed);
}

}  // namespace fiberio::detail
