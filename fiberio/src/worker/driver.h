#pragma once

#include <span>

#include <fiberio/reactor/detail/reactor.h>

#include "worker/meter.h"
#include "worker/monitor.h"
#include "worker/pacing.h"
#include "worker/timer_queue.h"

namespace fiberio::detail {

// One worker's sources of events: its reactor and its timers. Only that worker polls them, except
// that a peer stands in for one that is stuck (see Monitor).
class Driver {
 public:
  Driver(ReactorGroup& group, const Dispatcher& dispatcher, bool always_driven, PollPacer& pacer)
      : reactor(group, &dispatcher, always_driven), pacer_(pacer) {}

  // Before any worker starts. `all` has each worker's driver, and outlives them.
  void join_monitor(Monitor& monitor, std::span<Driver* const> all);
  // The monitor counts a worker from when it finds work until it sleeps.
  void set_awake(bool awake);

  // Wakes whoever waits for a descriptor that is ready or a time that has come.
  void poll() {
    reactor.collect(false);
    deliver();
  }
  // The same in two halves. The first sleeps until there is an event, a deadline or a tickle.
  void sleep();
  void deliver();

  Reactor reactor;
  TimerQueue timers;
  WorkerMeter meter;

 private:
  void stand_in_for_stuck_peers();

  PollPacer& pacer_;
  Monitor* monitor_ = nullptr;
  std::span<Driver* const> all_;
  bool is_awake_ = false;
};

}  // namespace fiberio::detail
