#pragma once

#include <chrono>
#include <memory>
#include <string>

#include <fiberio/runtime/callback.h>
#include <fiberio/runtime/clock.h>
#include <fiberio/runtime/runtime.h>

namespace fiberio::debug {

// A fiber that has kept its worker without a yield or a wait.
struct Stall {
  [[nodiscard]] std::string to_string() const;

  std::string fiber;  // Its name.
  int worker = 0;
  std::chrono::nanoseconds held{};  // For at least this long, so far.
  // With fiberio::hooks linked, these name the libc call that the fiber is blocked in, and the
  // thread's lock that kept the hooks from parking it. Each is empty if there is none.
  std::string call;
  std::string lock;
  std::string backtrace;  // A frame to a line.
};

struct WatchdogOptions {
  Duration threshold = std::chrono::milliseconds(100);
  // Called once for each stall, on the watchdog's thread; it must not throw. If it is empty, the
  // stall is printed to standard error.
  Callback<void(const Stall&)> on_stall = {};
  // Taking one interrupts the fiber as a dump does, which cuts short calls such as usleep.
  bool backtrace = true;
};

// Reports stalls for as long as it exists, while they are going on. Its thread looks at the workers
// four times per threshold while any is busy, and sleeps while none is. Destroying the runtime
// first stops the process.
class Watchdog {
 public:
  // Throws std::invalid_argument for a threshold under 1 ms or a runtime that already has a
  // Watchdog, and std::system_error if no thread can be started.
  [[nodiscard]] explicit Watchdog(Runtime& runtime, WatchdogOptions options = {});
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  // Blocks until a report that is under way is done.
  ~Watchdog();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace fiberio::debug
