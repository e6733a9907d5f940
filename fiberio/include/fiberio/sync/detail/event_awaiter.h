#pragma once

#include <coroutine>

#include <absl/status/status.h>

#include <fiberio/schedulers/detail/outcome.h>
#include <fiberio/sync/event.h>

namespace fiberio::detail {

// Suspends a C++20 coroutine until an Event is set, which must outlive this. event_awaiter.cc
// explains the protocol.
class EventAwaiter {
 public:
  explicit EventAwaiter(Event& event) : event_(&event) {}
  // Adaptors move an awaiter, but only before they use it.
  EventAwaiter(EventAwaiter&& other) noexcept : event_(other.event_) {}
  EventAwaiter& operator=(EventAwaiter&&) = delete;
  ~EventAwaiter() {
    if (suspension_ != nullptr) abandon();
  }

  bool await_ready();
  bool await_suspend(std::coroutine_handle<> coroutine);
  // Fails only by interruption.
  [[nodiscard]] absl::Status status() const {
    return outcome_ == Outcome::ok ? absl::OkStatus() : failure();
  }

 private:
  class Suspension;
  class Shard;
  class Suspensions;

  void abandon() noexcept;
  [[nodiscard]] absl::Status failure() const;

  Event* event_;
  Suspension* suspension_ = nullptr;  // Null unless the coroutine is suspended here.
  Outcome outcome_ = Outcome::ok;
};

}  // namespace fiberio::detail
