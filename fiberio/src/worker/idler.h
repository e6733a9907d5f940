#pragma once

#include <fiberio/schedulers/detail/dispatcher.h>

#include "worker/driver.h"

namespace fiberio::detail {

// What a worker does when it has run out of fibers: it steals, perhaps spins, and sleeps. Its slot
// must be searching; the dispatcher explains why no wakeup is missed.
//
// Spinning pays while another thread keeps feeding the worker, since it saves a tickle and a trip
// through the kernel each time. Otherwise it only burns CPU, so each spin that finds nothing
// doubles the number of sleeps before the next.
class Idler {
 public:
  Idler(WorkerSlot& slot, Driver& driver) : slot_(slot), driver_(driver) {}

  // The worker's next fiber or a stolen one, without waiting. Null if there is none.
  Runnable* look();
  // Spins or sleeps once, and looks again.
  Runnable* wait();

 private:
  Runnable* spin();
  Runnable* sleep();

  WorkerSlot& slot_;
  Driver& driver_;
  bool is_fed_by_others_ = false;
  int sleeps_per_spin_ = 0;
  int sleeps_until_spin_ = 0;
};

}  // namespace fiberio::detail
