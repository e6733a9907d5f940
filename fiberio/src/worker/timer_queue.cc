#include "worker/timer_queue.h"

#include <mutex>

namespace fiberio::detail {

bool TimerQueue::arm(Alarm& alarm, TimePoint time) {
  const SpinGuard guard(lock_);
  wheel_.insert(alarm, to_ticks(time));
  if (time >= next()) return false;
  next_.store(time, std::memory_order_relaxed);
  return true;
}

bool TimerQueue::disarm(Alarm& alarm) {
  const SpinGuard guard(lock_);
  if (!alarm.is_linked()) return false;
  wheel_.erase(alarm);
  publish_next();
  return true;
}

int TimerQueue::fire_due(TimePoint now) {
  int fired = 0;
  while (next() <= now) {
    SpinGuard guard(lock_);
    auto* alarm = static_cast<Alarm*>(wheel_.pop_due(to_ticks(now)));
    publish_next();
    if (alarm == nullptr || !alarm->should_fire()) continue;
    guard.unlock();
    alarm->fire();
    ++fired;
  }
  return fired;
}

void TimerQueue::publish_next() {
  next_.store(to_time(wheel_.next_deadline()), std::memory_order_relaxed);
}

}  // namespace fiberio::detail
