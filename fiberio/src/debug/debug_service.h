#pragma once

#include <atomic>

#include <fiberio/schedulers/detail/fatal.h>

#include "debug/os_semaphore.h"
#include "debug/recorder.h"
#include "runtime/runtime_state.h"

namespace fiberio::detail {

// What workers call into. They may do so just after a Tracer or Watchdog has gone, so these parts
// belong to the runtime.
//
// The watchdog sets `watchdog_is_parked`, fences, and looks for a busy worker. A worker becomes
// busy, fences, and looks at the flag. So the watchdog never sleeps through a stall.
class DebugService final : public Service, Observer {
 public:
  static constexpr Kind kKind = Kind::debug;

  explicit DebugService(RuntimeState& runtime) : recorder(runtime) {
    runtime.dispatcher().attach(Tool::debug, *this);
  }
  ~DebugService() override {
    if (has_watchdog) fatal("a Runtime is destroyed before its Watchdog");
    if (recorder.is_recording()) fatal("a Runtime is destroyed while its Tracer records");
  }

  Recorder recorder;
  std::atomic<bool> has_watchdog = false;
  std::atomic<bool> watchdog_is_parked = false;
  OsSemaphore watchdog_wakeup;

 private:
  void on_switch(int worker, Runnable* next) override {
    recorder.on_switch(worker, static_cast<FiberState*>(next));
  }
  void on_wakeup(Runnable& fiber, Wakeup wakeup) override { recorder.on_wakeup(fiber, wakeup); }

  void on_busy() override {
    if (watchdog_is_parked.load(std::memory_order_relaxed) && watchdog_is_parked.exchange(false)) {
      watchdog_wakeup.post();
    }
  }
};

}  // namespace fiberio::detail
