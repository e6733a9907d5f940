#pragma once

// The waits of one hooked call, on any number of descriptors. FdWait has the protocol.
//
// A bare descriptor is watched level-triggered, for POLLIN or POLLOUT. That would spin on one that
// is ready in a way that the call cannot use, such as with too little to peek at or an error queue
// that is not empty. So after a few wakeups that lead nowhere, the call has its descriptors watched
// edge-triggered, as a Watcher does, and is woken only by new events.

#include <absl/container/inlined_vector.h>

#include <fiberio/reactor/detail/fd_wait.h>

#include "hooks/call.h"

namespace fiberio::detail::hooks {

class Wait {
 public:
  explicit Wait(FiberState& fiber) : fiber_(fiber) {}
  Wait(const Wait&) = delete;
  Wait& operator=(const Wait&) = delete;
  ~Wait() {
    for (FdWait& each : waits_) each.pass_turn();
    if (is_watcher_) count_as_watcher(-1);
  }

  // The descriptor must have a context. Add them all before the first attempt.
  void add(FdRef ref, Direction direction) { waits_.emplace_back(ref, direction); }
  // Says that the call takes what it waits for, and would block only if any other such call would.
  // It then takes turns with those. It must have at most one descriptor.
  void consume() {
    for (FdWait& each : waits_) each.is_consumer = true;
  }
  // Asks to hear of urgent data, which only an edge-triggered registration reports.
  void want_edges() { wants_edges_ = true; }

  void note_edges() {
    for (FdWait& each : waits_) each.note_edges();
  }
  // Returns ok when it is worth trying again, which it also is after a close, since the attempt
  // then reports that as the kernel would.
  IoResult park(TimePoint until);
  // Waits on one descriptor in place of a first attempt that would most likely fail. It returns at
  // once unless the registration is sure to report readiness that is there already.
  void park_before_trying(TimePoint until);

  // How many wakeups there have been since the call last got anywhere.
  [[nodiscard]] int fruitless_wakeups() const { return fruitless_wakeups_; }
  void note_progress() { fruitless_wakeups_ = 0; }

 private:
  void count_as_watcher(int change);
  IoResult park_on_all(TimePoint until);

  FiberState& fiber_;
  absl::InlinedVector<FdWait, 2> waits_;
  int fruitless_wakeups_ = 0;
  bool wants_edges_ = false;
  bool is_watcher_ = false;
};

}  // namespace fiberio::detail::hooks
