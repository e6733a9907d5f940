#pragma once

// The signalfds through which a parked poll hears of signals for its thread.

#include <csignal>

#include "hooks/fd/lifetime.h"

namespace fiberio::detail::hooks {

// The thread's mask is every fiber's, so a call's own applies only during each look. This returns a
// signalfd that becomes readable when a look would let a signal in, or -1 if `mask` unblocks none.
int watch_unblocked_signals(const sigset_t* mask);

// For a call that has a WaitingThread poll an epoll set. If the set holds a signalfd, that thread
// loses the event of a signal for this one, as ReactorGroup explains. So the fiber also waits for
// any signal to become pending, and then has the kernel queue the event again.
//
// Signals that are pending already are left out, or they would end every wait. So after the
// constructor and after restore_events, the caller must poll the set itself before it waits. If two
// fibers wait on one set, the other's WaitingThread can lose the event again before that poll;
// docs/hooks.md gives the limit.
class NewSignals {
 public:
  // Throws std::system_error.
  NewSignals();

  // Readable once a signal has become pending.
  [[nodiscard]] int fd() const { return fd_.get(); }
  // Call it once the WaitingThread has ended.
  void restore_events();

 private:
  sigset_t watched_;
  const TemporaryFd fd_;
};

}  // namespace fiberio::detail::hooks
