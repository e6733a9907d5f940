#include <absl/strings/str_cat.h>

#include <fiberio/io/events.h>
#include <fiberio/reactor/detail/fd_arena.h>

#include "callbacks/trigger.h"
#include "io/edge_wait.h"

namespace fiberio {
namespace detail {

using EventCallback = Callback<void(absl::Status)>;

// It is pending for as long as its descriptor points to it. Whoever clears that pointer, under the
// lock, decides what the callback gets, so exactly one of them does.
class OneShotEvent final : public Trigger, public PendingEvent {
 public:
  OneShotEvent(RuntimeState& runtime, FdRef ref, Direction direction, EventCallback callback)
      : Trigger(runtime, CallbackNames::get().event, ref, true),
        direction_(direction),
        callback_(std::move(callback)) {}

  static absl::Status add(const std::shared_ptr<OneShotEvent>& event) {
    if (!event->enrol(event)) {
      return absl::FailedPreconditionError(event->describe() + ": the runtime is shutting down");
    }
    absl::Status status = event->begin();
    if (!status.ok()) event->finish();
    return status;
  }

  // These need the lock.
  static OneShotEvent* pending(FdContext& context, Direction direction) {
    return static_cast<OneShotEvent*>(context.event(direction));
  }
  void stop(WakeList& chosen) override {
    cancelled_ = true;
    cease_pending();
    poke(chosen);
  }
  EventCallback drop(WakeList& chosen) {
    stop(chosen);
    return std::exchange(callback_, nullptr);
  }

 private:
  [[nodiscard]] std::string describe() const {
    return absl::StrCat(direction_ == Direction::read ? "read" : "write", " event on descriptor ",
                        ref().fd);
  }

  absl::Status begin() {
    WakeList chosen;
    Lock lock(context().lock());
    if (is_open() && context().event(direction_) != nullptr) {
      lock.unlock();
      return error_status(absl::StatusCode::kAlreadyExists,
                          [this] { return describe() + ": one is pending already"; });
    }
    const int readiness = probe_locked(ref(), direction_);
    int error = readiness;
    if (readiness == EAGAIN) error = wait_for_readiness();
    if (readiness == 0) error = wait(false, false);
    if (error != 0) {
      lock.unlock();
      return errno_status(error, [this] { return describe(); });
    }
    if (!cancelled_) context().event(direction_) = this;
    if (cancelled_ || readiness == 0) poke(chosen);
    return absl::OkStatus();
  }

  int wait_for_readiness() {
    return wait(direction_ == Direction::read, direction_ == Direction::write);
  }

  void step(Lock& lock) override {
    int error = cancelled_ ? 0 : probe_locked(ref(), direction_);
    if (error == EAGAIN) {
      error = wait_for_readiness();
      if (error == 0) return;
    }
    cease_pending();
    const bool cancelled = std::exchange(cancelled_, true);
    EventCallback callback = std::exchange(callback_, nullptr);
    lock.unlock();

    absl::Status status =
        (cancelled ? IoResult::of(Outcome::cancelled) : IoResult::failure(error)).status([this] {
          return describe();
        });
    finish();
    if (callback) invoke_callback(callback, std::move(status));
  }

  void cease_pending() {
    if (context().event(direction_) == this) context().event(direction_) = nullptr;
  }

  const Direction direction_;
  bool cancelled_ = false;
  EventCallback callback_;
};

namespace {

// Calls act(context) under the lock, if fiberio knows the descriptor.
template <class Act>
bool with_context(int fd, Act act) {
  FdContext* context = fd >= 0 ? FdArena::find(fd) : nullptr;
  if (context == nullptr) return false;
  const SpinGuard guard(context->lock());
  return context->is_open_as(fd) && act(*context);
}

bool cancel_direction(FdContext& context, Direction direction, WakeList& chosen) {
  OneShotEvent* event = OneShotEvent::pending(context, direction);
  if (event != nullptr) event->stop(chosen);
  const bool any_waiter = context.cancel_waiters(direction, chosen);
  return event != nullptr || any_waiter;
}

}  // namespace
}  // namespace detail

using detail::FdContext;

absl::Status add_event(Runtime& runtime, int fd, Interest interest,
                       Callback<void(absl::Status)> callback) {
  detail::refuse_in_simulation("add_event");
  if (!callback) return absl::InvalidArgumentError("add_event: the callback is empty");
  const detail::FdRef ref = detail::FdArena::instance().borrow(fd);
  if (ref.context == nullptr) {
    return detail::errno_status(EBADF, absl::StrCat("add_event on descriptor ", fd));
  }
  return detail::OneShotEvent::add(std::make_shared<detail::OneShotEvent>(
      detail::RuntimeState::of(runtime), ref, interest, std::move(callback)));
}

bool del_event(int fd, Interest interest) {
  detail::EventCallback dropped;
  detail::WakeList chosen;
  return detail::with_context(fd, [&](FdContext& context) {
    if (auto* event = detail::OneShotEvent::pending(context, interest))
      dropped = event->drop(chosen);
    return dropped != nullptr;
  });
}

bool cancel_event(int fd, Interest interest) {
  detail::WakeList chosen;
  return detail::with_context(
      fd, [&](FdContext& context) { return detail::cancel_direction(context, interest, chosen); });
}

bool cancel_all(int fd) {
  detail::WakeList chosen;
  return detail::with_context(fd, [&](FdContext& context) {
    const bool any_reader = detail::cancel_direction(context, Interest::read, chosen);
    return detail::cancel_direction(context, Interest::write, chosen) || any_reader;
  });
}

}  // namespace fiberio
