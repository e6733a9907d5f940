#pragma once

#include <sys/signalfd.h>

#include <atomic>

#include "support/behaviour.h"
#include "support/descriptors.h"
#include "support/held_signal.h"

namespace fiberio::test {

// Starts a fiber on worker 0 that blocks SIGUSR1, sets `thread` to its thread's id, and calls
// `wait` with a signalfd. The signal must be pending when that returns.
inline Fiber<absl::Status> spawn_signal_waiter(Runtime& runtime, std::atomic<pid_t>& thread,
                                               absl::Status (*wait)(int signals)) {
  return runtime.spawn({.worker = 0}, [&thread, wait] {
    HeldSignal held(SIGUSR1);
    const Fd signals(signalfd(-1, &held.set(), 0));
    thread = gettid();
    const Timeout timeout(30s);
    const absl::Status status = wait(signals.get());
    EXPECT_EQ(held.take(), "raised");
    return status;
  });
}

}  // namespace fiberio::test
