#include "worker/driver.h"

#include <utility>

namespace fiberio::detail {

void Driver::join_monitor(Monitor& monitor, std::span<Driver* const> all) {
  reactor.add_tick(monitor.tick_fd());
  monitor_ = &monitor;
  all_ = all;
}

void Driver::set_awake(bool awake) {
  if (monitor_ == nullptr || std::exchange(is_awake_, awake) == awake) return;
  monitor_->count_awake(awake ? 1 : -1);
}

void Driver::sleep() {
  const TimePoint alarm = timers.next();
  const bool is_overdue = alarm != TimePoint::max() && alarm <= now();
  if (!is_overdue) {
    reactor.set_alarm(alarm);
    set_awake(false);
  }
  reactor.collect(!is_overdue);
  pacer_.slept();
}

// Descriptors come first: when an event and its Timeout are both late, the event wins.
void Driver::deliver() {
  const Reactor::Delivered delivered = reactor.deliver();
  const TimePoint time = now();
  reactor.note_time(time);
  meter.polls += 1;
  meter.events += delivered.events;
  const int fired = timers.fire_due(time);
  meter.timers += fired;
  if (meter.is_busy()) meter.restart_stretch(time);
  pacer_.polled(time, delivered.events + fired > 0);
  if (delivered.ticked) stand_in_for_stuck_peers();
}

void Driver::stand_in_for_stuck_peers() {
  monitor_->acknowledge_tick();
  const TimePoint time = now();
  for (Driver* peer : all_) {
    if (peer == this || peer->meter.stretch_at(time) < Monitor::kStuckAfter) continue;
    const Reactor::Delivered delivered = reactor.deliver_for(peer->reactor);
    if (delivered.ticked) monitor_->acknowledge_tick();
    meter.events += delivered.events;
    meter.timers += peer->timers.fire_due(time);
  }
}

}  // namespace fiberio::detail
