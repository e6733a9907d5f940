#include "worker/driver.h"

#include <algorithm>

namespace fiberio::detail {

void Driver::sleep() {
  const TimePoint alarm = std::min(timers.next(), slot_.next_release());
  const bool is_overdue = alarm != TimePoint::max() && alarm <= now();
  if (!is_overdue) reactor.set_alarm(alarm);
  reactor.collect(!is_overdue);
  pacer_.slept();
}

// Descriptors come first: when an event and its Timeout are both late, the event wins.
void Driver::deliver() {
  const int events = reactor.deliver();
  const TimePoint time = now();
  reactor.note_time(time);
  meter.polls += 1;
  meter.events += events;
  const int fired = timers.fire_due(time);
  meter.timers += fired;
  if (meter.is_busy()) meter.restart_stretch(time);
  pacer_.polled(time, events + fired > 0);
  if (pacer_.strides()) {
    fence();
    ask_for_tick(time);
  }
}

bool Driver::stand_in(bool is_set_ready) {
  const Reactor::Delivered delivered =
      is_set_ready ? reactor.deliver_from_afar() : Reactor::Delivered();
  meter.events_by_monitor += delivered.events;
  meter.timers_by_monitor += timers.fire_due(now());
  return delivered.took_own_event;
}

void Driver::ask_for_tick(TimePoint time) {
  if (ticker_ == nullptr || !meter.is_busy()) return;
  if (pacer_.strides() || ticker_->is_alert) {
    ticker_->tick_by(time + Ticker::kShortPeriod);
  } else if (slot_.has_peers()) {
    ticker_->tick_by(time + Ticker::kLongPeriod);
  }
}

}  // namespace fiberio::detail
