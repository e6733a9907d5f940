#pragma once

#include <memory>
#include <utility>

#include <absl/status/statusor.h>

#include <fiberio/reactor/interest.h>
#include <fiberio/runtime/callback.h>
#include <fiberio/runtime/runtime.h>

namespace fiberio {

namespace detail {
class WatcherState;
}

// NOLINTBEGIN(readability-redundant-member-init): these let callers name only some fields.
struct WatcherOptions {
  Callback<void()> on_read = {};
  Callback<void()> on_write = {};
  // Gets errno EPIPE for a hang-up; EBADF if fiberio closes the descriptor; or a socket's error,
  // which it takes, as a read would. If the kernel has no room to watch the descriptor, it gets
  // that errno, and both directions have been disabled.
  Callback<void(absl::Status)> on_error = {};
  // Calls once each time the descriptor becomes ready, instead of for as long as it is.
  bool edge_triggered = false;
};
// NOLINTEND(readability-redundant-member-init)

// Lasting callbacks on any descriptor. They run as fibers, one at a time, so they may wait. While
// none is due the watcher has no stack, and does not hold up drain. Any thread may use it, its own
// callbacks included, and it may outlive the runtime.
//
// The end of the input, an error and a hang-up are each reported once, after any data that is left.
// Without on_error, the enabled callbacks are called once instead. So ignoring one costs nothing.
// If the descriptor cannot be watched at all, both directions are disabled, and on_error hears, or
// else standard error.
//
// A descriptor that fiberio does not own must stay open until the watcher is destroyed, or at least
// until its own callback is about to destroy it.
class [[nodiscard]] Watcher {
 public:
  // Both directions start disabled, so no callback can run before the result has been stored.
  // Fails with errno EBADF; with kInvalidArgument if on_read and on_write are both empty; or with
  // kFailedPrecondition if the runtime is shutting down.
  static absl::StatusOr<Watcher> create(Runtime& runtime, int fd, WatcherOptions options);

  Watcher() = default;
  Watcher(Watcher&&) noexcept = default;
  Watcher& operator=(Watcher&& other) noexcept {
    Watcher former(std::move(other));
    std::swap(state_, former.state_);
    return *this;
  }
  // No callback starts afterwards. Waits for a running one, uninterrupted, unless that is the
  // caller.
  ~Watcher();

  // Fails with kInvalidArgument if the direction has no callback, or the watcher is empty; with
  // errno EBADF once fiberio has closed the descriptor; or EPERM for edges of a regular file.
  absl::Status enable(Interest interest);
  // That callback does not start again until enable. With both disabled, neither does on_error.
  void disable(Interest interest);
  [[nodiscard]] bool is_enabled(Interest interest) const;

 private:
  explicit Watcher(std::shared_ptr<detail::WatcherState> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::WatcherState> state_;
};

}  // namespace fiberio
