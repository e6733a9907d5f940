#pragma once

#include <fiberio/reactor/detail/reactor.h>

#include "worker/meter.h"
#include "worker/pacing.h"
#include "worker/ticker.h"
#include "worker/timer_queue.h"

namespace fiberio::detail {

// One worker's sources of events: its reactor and its timers. Only that worker polls them, except
// that the Monitor stands in for one that is stuck.
class Driver {
 public:
  // `ticker` is null if there is no Monitor.
  Driver(ReactorGroup& group, WorkerSlot& slot, bool always_driven, PollPacer& pacer,
         Ticker* ticker)
      : reactor(group, &slot.dispatcher(), always_driven),
        slot_(slot),
        pacer_(pacer),
        ticker_(ticker) {}

  // Wakes whoever waits for a descriptor that is ready or a time that has come.
  void poll() {
    if (slot_.status().is_stuck) [[unlikely]] {
      reactor.recheck_signals();
    }
    reactor.collect(false);
    deliver();
  }
  // The same in two halves. The first sleeps until there is an event, a deadline or a tickle.
  void sleep();
  void deliver();

  // For the Monitor. It polls the timers, and the epoll set if that is ready, and returns whether
  // it may have taken a tickle or an alarm.
  bool stand_in(bool is_set_ready);
  // Schedules a tick if this worker needs watching. It or the Monitor calls this, after a fence.
  void ask_for_tick(TimePoint time);

  Reactor reactor;
  TimerQueue timers;
  WorkerMeter meter;

 private:
  WorkerSlot& slot_;
  PollPacer& pacer_;
  Ticker* const ticker_;
};

}  // namespace fiberio::detail
