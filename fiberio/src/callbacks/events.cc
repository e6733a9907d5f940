#include <absl/strings/str_cat.h>

#include <fiberio/io/events.h>

#include "callbacks/trigger.h"
#include "io/fd_operation.h"

namespace fiberio {
namespace detail {

using EventCallback = Callback<void(absl::Status)>;

// The trigger behind add_event. It is pending for as long as its descriptor points to it. A step, a
// cancellation and del_event may race; the one that clears that pointer, under the lock, decides
// what becomes of the callback.
class OneShotEvent final : public Trigger {
 public:
  OneShotEvent(RuntimeState& runtime, FdRef ref, Direction direction, EventCallback callback)
      : Trigger(runtime, CallbackNames::get().event, ref, true),
        direction_(direction),
        callback_(std::move(callback)) {}

  void stop(WakeList& chosen) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock()) override {
    cancelled_ = true;
    cease_pending();
    poke(chosen);
  }

  // Stops the direction's pending event, and returns it or null. Its lock is that of `state`, which
  // clang cannot tell.
  static OneShotEvent* stop_pending(FdState& state, Direction direction,
                                    WakeList& chosen) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    OneShotEvent* event = state.event(direction);
    if (event != nullptr) event->stop(chosen);
    return event;
  }
  EventCallback take_callback() { return std::exchange(callback_, nullptr); }

 private:
  [[nodiscard]] std::string describe() const override {
    return absl::StrCat(direction_ == Direction::read ? "read" : "write", " event on descriptor ",
                        ref_.fd);
  }

  absl::Status begin() override {
    WakeList chosen;
    SpinGuard guard(lock());
    if (ref_.is_open() && state_.event(direction_) != nullptr) {
      guard.unlock();
      return error_status(absl::StatusCode::kAlreadyExists,
                          [this] { return describe() + ": one is pending already"; });
    }
    const IoResult result = probe_or_wait();
    if (!result.ok() && !result.would_block()) {
      guard.unlock();
      return to_status(result, [this] { return describe(); });
    }
    if (result.ok()) wait(false, false);
    if (!cancelled_) state_.event(direction_) = this;
    if (cancelled_ || result.ok()) poke(chosen);
    return absl::OkStatus();
  }

  // Returns ok if the descriptor is ready, and kWouldBlock if the event is now waiting for that.
  IoResult probe_or_wait() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock()) {
    const IoResult ready = ref_.is_open() ? probe(ref_.fd, direction_) : kNotOpen;
    if (!ready.would_block()) return ready;
    return wait(direction_ == Direction::read, direction_ == Direction::write);
  }

  void step() ABSL_UNLOCK_FUNCTION(lock()) override {
    const IoResult result = cancelled_ ? IoResult::of(Outcome::cancelled) : probe_or_wait();
    if (result.would_block()) return lock().unlock();
    cease_pending();
    EventCallback callback = take_callback();
    lock().unlock();

    absl::Status status = to_status(result, [this] { return describe(); });
    finish();
    if (callback) invoke_callback(callback, std::move(status));
  }

  void cease_pending() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock()) {
    if (state_.event(direction_) == this) state_.event(direction_) = nullptr;
  }

  const Direction direction_;
  bool cancelled_ = false;
  EventCallback callback_;
};

namespace {

// Cancels the waits and the pending events in the directions, and says whether there were any.
bool cancel(int fd, std::span<const Direction> directions) {
  FdState* state = FdState::find(fd);
  if (state == nullptr) return false;
  WakeList chosen;
  const SpinGuard guard(state->lock());
  if (!state->is_open()) return false;
  bool any = false;
  for (const Direction direction : directions) {
    any |= OneShotEvent::stop_pending(*state, direction, chosen) != nullptr;
    any |= state->cancel_waiters(direction, chosen);
    if (direction == Direction::write) any |= state->write_lock.cancel_waiters(chosen);
  }
  return any;
}

}  // namespace
}  // namespace detail

absl::Status add_event(Runtime& runtime, int fd, Interest interest,
                       Callback<void(absl::Status)> callback) {
  if (detail::simulation != nullptr) [[unlikely]] {
    detail::refuse_in_simulation("add_event on a real descriptor", fd);
    detail::refuse_in_simulation("add_event on another runtime", runtime);
    detail::keep_on_this_host(callback);
  }
  if (!callback) return absl::InvalidArgumentError("add_event: the callback is empty");
  const detail::FdRef ref = detail::FdState::borrow(fd);
  if (ref.context == nullptr) {
    return detail::errno_status(EBADF, absl::StrCat("add_event on descriptor ", fd));
  }
  return detail::Trigger::start(std::make_shared<detail::OneShotEvent>(
      detail::RuntimeState::of(runtime), ref, interest, std::move(callback)));
}

bool del_event(int fd, Interest interest) {
  detail::FdState* state = detail::FdState::find(fd);
  if (state == nullptr) return false;
  detail::EventCallback dropped;  // It is destroyed last, with the lock released.
  detail::WakeList chosen;
  const detail::SpinGuard guard(state->lock());
  auto* event = detail::OneShotEvent::stop_pending(*state, interest, chosen);
  if (event != nullptr) dropped = event->take_callback();
  return dropped != nullptr;
}

bool cancel_event(int fd, Interest interest) { return detail::cancel(fd, {&interest, 1}); }

bool cancel_all(int fd) { return detail::cancel(fd, detail::kDirections); }

}  // namespace fiberio
