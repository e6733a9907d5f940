#pragma once

#include <atomic>

#include <fiberio/schedulers/detail/fatal.h>

#include "debug/os_semaphore.h"
#include "debug/recorder.h"
#include "runtime/runtime_state.h"

namespace fiberio::detail {

// The parts of tracing and of the watchdog that workers call. They may do so just after a Tracer or
// Watchdog has gone, so these parts belong to the runtime.
//
// The watchdog sets `watchdog_is_parked`, fences, and looks for a busy worker. A worker becomes
// busy, fences, and looks at the flag. So the watchdog never sleeps through a stall.
class DebugService final : public Service, public Recorder {
 public:
  static constexpr Kind kKind = Kind::debug;

  explicit DebugService(RuntimeState& runtime) : Recorder(runtime) {
    runtime.dispatcher().attach(Tool::debug, *this);
  }
  ~DebugService() override {
    if (has_watchdog) fatal("a Runtime is destroyed before its Watchdog");
    if (is_recording()) fatal("a Runtime is destroyed while its Tracer records");
  }

  std::atomic<bool> has_watchdog = false;
  std::atomic<bool> watchdog_is_parked = false;
  OsSemaphore watchdog_wakeup;

 private:
  void on_busy() override {
    if (watchdog_is_parked.load(std::memory_order_relaxed) && watchdog_is_parked.exchange(false)) {
      watchdog_wakeup.post();
    }
  }
};

}  // namespace fiberio::detail
