#include <fcntl.h>

#include <absl/strings/str_cat.h>

#include <fiberio/io/watcher.h>

#include "callbacks/watcher_state.h"

namespace fiberio {

absl::StatusOr<Watcher> Watcher::create(Runtime& runtime, int fd, WatcherOptions options) {
  detail::refuse_in_simulation("a Watcher");
  const auto what = [fd] { return absl::StrCat("watch descriptor ", fd); };
  if (!options.on_read && !options.on_write) {
    return absl::InvalidArgumentError(what() + ": the read and write callbacks are both empty");
  }
  const detail::FdRef ref = detail::FdState::borrow(fd);
  if (ref.context == nullptr || fcntl(fd, F_GETFD) < 0) {
    return detail::errno_status(EBADF, what());
  }
  auto state = std::make_shared<detail::WatcherState>(detail::RuntimeState::of(runtime), ref,
                                                      std::move(options));
  if (!detail::WatcherState::start(state)) {
    return absl::FailedPreconditionError(what() + ": the runtime is shutting down");
  }
  return Watcher(std::move(state));
}

Watcher::~Watcher() {
  if (state_ != nullptr) state_->destroy();
}

absl::Status Watcher::enable(Interest interest) {
  if (state_ == nullptr || !state_->has_callback(interest)) {
    return absl::InvalidArgumentError("enable a Watcher: that direction's callback is empty");
  }
  // The pointer is copied, since a callback may destroy this handle as soon as it is enabled.
  const std::shared_ptr state = state_;
  return to_status(state->enable(interest),
                   [&] { return absl::StrCat("watch descriptor ", state->ref().fd); });
}

void Watcher::disable(Interest interest) {
  if (state_ != nullptr) state_->disable(interest);
}

bool Watcher::is_enabled(Interest interest) const {
  return state_ != nullptr && state_->is_enabled(interest);
}

}  // namespace fiberio
