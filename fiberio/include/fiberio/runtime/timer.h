#pragma once

#include <memory>
#include <utility>

#include <fiberio/runtime/callback.h>
#include <fiberio/runtime/clock.h>
#include <fiberio/runtime/runtime.h>

namespace fiberio {

namespace detail {
struct TimerFactory;
struct TimerState;
}  // namespace detail

// Owns a timer. Any thread may use it, its own callback included, and it may outlive the runtime.
// On an empty Timer every call does nothing.
class [[nodiscard]] Timer {
 public:
  Timer() = default;
  Timer(Timer&& other) noexcept : state_(std::exchange(other.state_, nullptr)) {}
  Timer& operator=(Timer&& other) noexcept {
    Timer former(std::move(other));
    std::swap(state_, former.state_);
    return *this;
  }
  // Cancels the timer, and waits for a running callback, unless that is the caller. It does not
  // interrupt that callback.
  ~Timer();

  // The callback will not start again, until a reset. True if it would have. Does not wait.
  bool cancel();

  // Starts over, with the callback due after `duration`, even if it has fired or been cancelled.
  // For a recurring timer that is the new period, and zero or less throws std::invalid_argument.
  void reset(Duration duration);
  // reset, with the delay or period that the timer was made with.
  void refresh();

  // Lets the timer run on unowned, until it has fired or the runtime shuts down.
  void detach();

 private:
  friend struct detail::TimerFactory;

  explicit Timer(detail::TimerState* state) : state_(state) {}

  detail::TimerState* state_ = nullptr;
};

// Runs the callback as a fiber of the runtime, once, and never early. Until then it holds up drain
// and has no stack. If the runtime shuts down first, it is not called. An empty callback throws
// std::invalid_argument.
Timer call_after(Runtime& runtime, Duration delay, Callback<void()> callback);

// Runs it at each multiple of `period` from now, so it does not drift. Calls never overlap, and
// ticks that pass meanwhile are skipped. It does not hold up drain. A period of zero or less
// throws.
Timer call_every(Runtime& runtime, Duration period, Callback<void()> callback);

// The same, for as long as `owner` lives. It is kept alive during each call.
Timer call_after(Runtime& runtime, Duration delay, std::weak_ptr<const void> owner,
                 Callback<void()> callback);
Timer call_every(Runtime& runtime, Duration period, std::weak_ptr<const void> owner,
                 Callback<void()> callback);

}  // namespace fiberio
