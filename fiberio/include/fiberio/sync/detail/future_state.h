#pragma once

#include <atomic>
#include <coroutine>
#include <exception>
#include <memory>
#include <type_traits>
#include <utility>

#include <absl/status/statusor.h>

#include <fiberio/schedulers/detail/fatal.h>
#include <fiberio/sync/detail/event_awaiter.h>
#include <fiberio/sync/detail/plain_cases.h>
#include <fiberio/sync/event.h>

namespace fiberio::detail {

// The flags only pick a winner; `ready` carries the result to the reader.
template <class T>
struct FutureState {
  static_assert(!std::is_same_v<T, absl::Status>, "for a Status, use Promise<> and set_error");
  using Result = std::conditional_t<std::is_void_v<T>, absl::Status, absl::StatusOr<T>>;

  // These two are for once it is ready.
  Result take() {
    if (has_reader.exchange(true, std::memory_order_relaxed)) return taken_error();
    if (exception) std::rethrow_exception(std::exchange(exception, nullptr));
    try {
      return std::move(result);
    } catch (...) {
      has_reader.store(false, std::memory_order_relaxed);
      throw;
    }
  }
  [[nodiscard]] Result copy() const {
    if (!is_shared) return taken_error();
    if (exception) std::rethrow_exception(exception);
    return result;
  }

  static absl::Status taken_error() {
    return absl::FailedPreconditionError("get from a Future: the result has been taken");
  }

  std::atomic<bool> has_future = false;
  std::atomic<bool> has_writer = false;
  std::atomic<bool> has_reader = false;
  bool is_shared = false;  // The SharedFutures are the reader. It is set before the first exists.
  Result result;
  std::exception_ptr exception;
  Event ready;
};

template <class T>
FutureState<T>& state_of(const std::shared_ptr<FutureState<T>>& state) {
  if (state == nullptr) fatal("a Promise or Future is used after it was moved from");
  return *state;
}

// Waits for a Future or a SharedFuture. It shares the state, since a case may be kept for later.
struct FutureCase : EventCase {
  template <class AnyFuture>
    requires requires(const AnyFuture& future) { future.is_ready(); }
  explicit FutureCase(const AnyFuture& future)
      : EventCase(future.state_ != nullptr ? &future.state_->ready : nullptr, "wait for a Future"),
        state(future.state_) {}

  std::shared_ptr<const void> state;
};

// `read` is FutureState's take or copy. It shares the state, so the future may go first.
template <class T, auto read>
class FutureAwaiter {
 public:
  explicit FutureAwaiter(std::shared_ptr<FutureState<T>> state)
      : state_(std::move(state)), ready_(state_of(state_).ready) {}

  bool await_ready() { return ready_.await_ready(); }
  bool await_suspend(std::coroutine_handle<> coroutine) { return ready_.await_suspend(coroutine); }
  typename FutureState<T>::Result await_resume() {
    if (absl::Status status = ready_.status(); !status.ok()) return status;
    return (*state_.*read)();
  }

 private:
  std::shared_ptr<FutureState<T>> state_;
  EventAwaiter ready_;
};

}  // namespace fiberio::detail
