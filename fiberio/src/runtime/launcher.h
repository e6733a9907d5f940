#pragma once

// What timers, descriptor callbacks and posted functions share: each waits without a stack, and
// gets a fiber only when it has something to do.

#include <chrono>
#include <exception>
#include <functional>
#include <string>
#include <utility>

#include <absl/status/statusor.h>

#include <fiberio/runtime/callback.h>

#include "runtime/runtime_state.h"
#include "task/spawn.h"

namespace fiberio::detail {

// When stacks have run out there is no caller to tell, so the spawn is tried again after this.
inline constexpr std::chrono::milliseconds kSpawnRetryDelay{10};

// What dumps and reports call the fibers of callbacks. They share these, so naming one is free.
struct CallbackNames {
  static const CallbackNames& get();  // They are never destroyed.

  std::string close = "lingering close";
  std::string coroutine = "resumed coroutine";
  std::string event = "add_event callback";
  std::string post = "posted function";
  std::string timer = "Timer callback";
  std::string watcher = "Watcher callback";
  std::string write_queue = "WriteQueue";
};

// Spawns a detached fiber. Returns false if that failed, and then `body` is as it was.
// adjust(fiber) has the last word on its settings.
template <class F, class Adjust = std::identity>
bool try_spawn(RuntimeState& runtime, SpawnOptions* options, F&& body,
               const std::string* name = nullptr, Adjust adjust = {}) noexcept {
  NewFiber created = {};
  try {
    created = create_fiber(&runtime, options, std::forward<F>(body));
  } catch (const std::exception&) {
    return false;
  }
  FiberState* fiber = created.fiber;
  fiber->name_text = name;
  // It follows the runtime's settings, and not those of whichever fiber happens to be the caller.
  fiber->set_priority(0);
  fiber->set_group(0);
  fiber->spawned_with_hooks = runtime.wants_hooks();
  fiber->is_detached.store(true, std::memory_order_relaxed);
  static_cast<void>(adjust(*fiber));
  detail::launch(created);
  return true;
}

// Calls the user's callback. An exception goes on to terminate the process, except that an
// interruption thrown by value() only ends the callback, as it would end a fiber.
template <class F, class... Args>
void invoke_callback(F& callback, Args&&... args) {
  try {
    callback(std::forward<Args>(args)...);
  } catch (const absl::BadStatusOrAccess& error) {
    if (!Waiter::current().explains(error.status())) throw;
  }
}

// For a simulation. Moves the calling fiber to the process, and calls the callback unless that has
// crashed. Either way the fiber stays there, since it may go on to destroy the callback.
template <class F, class... Args>
void call_in(SimulatedProcess& process, F& callback, Args&&... args) try {
  process.take_in(Waiter::current());
  if (!process.has_crashed) callback(std::forward<Args>(args)...);
} catch (...) {
  if (!process.has_crashed) throw;
}

// For a simulation. Makes the callback run on the caller's host, and not after that has crashed.
template <class... Args>
void keep_on_this_host(Callback<void(Args...)>& callback) {
  if (!callback) return;
  callback = [&process = simulation->process(), inner = std::move(callback)](Args... args) mutable {
    call_in(process, inner, std::move(args)...);
  };
}

// Gets run() called on a new fiber. If the spawn fails, an alarm tries again until it succeeds, and
// holds up drain meanwhile.
class Launcher : Alarm {
 public:
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;

 protected:
  Launcher(Worker& home, const std::string& name, int fd, bool pinned)
      : home_(home), name_(name), fd_(fd), pinned_(pinned) {}
  ~Launcher() = default;

  // Any thread may call this, once for each run. Something must keep the runtime alive until run()
  // has begun.
  void launch();
  virtual void run() = 0;
  // May change the settings of the fiber, just before it is queued.
  virtual void adjust(FiberState& /*fiber*/) {}

  [[nodiscard]] Worker& home() const { return home_; }

 private:
  bool should_fire() final { return true; }
  void fire() final;

  Worker& home_;
  const std::string& name_;
  const int fd_;
  const bool pinned_;
};

}  // namespace fiberio::detail
