#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <type_traits>
#include <utility>

#include <absl/status/statusor.h>

#include <fiberio/schedulers/detail/fatal.h>
#include <fiberio/sync/detail/future_state.h>

namespace fiberio {

// A Future for any number of readers, made by Future::share. It can be copied, and its members may
// be called at once from anywhere. For a T that is costly to copy, use a shared_ptr<const T>.
template <class T = void>
class [[nodiscard]] SharedFuture {
 public:
  // These are as Future's, but each call gets a copy of the result, or rethrows the exception.
  [[nodiscard]] typename detail::FutureState<T>::Result get() const {
    if (absl::Status status = wait(); !status.ok()) return status;
    return state_->copy();
  }
  auto operator co_await() const {
    return detail::FutureAwaiter<T, &detail::FutureState<T>::copy>(state_);
  }

  // Only waits. Fails only by interruption.
  absl::Status wait() const { return state_of(state_).ready.wait(); }
  [[nodiscard]] bool is_ready() const { return state_of(state_).ready.is_set(); }

 private:
  static_assert(std::is_void_v<T> || std::is_copy_constructible_v<T>,
                "a SharedFuture copies its value; share a shared_ptr to it");
  template <class>
  friend class Future;
  friend struct detail::FutureCase;
  explicit SharedFuture(std::shared_ptr<detail::FutureState<T>> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::FutureState<T>> state_;
};

// The receiving end of a Promise. Move-only.
template <class T = void>
class [[nodiscard]] Future {
 public:
  Future(Future&&) noexcept = default;
  Future& operator=(Future&&) noexcept = default;
  ~Future() = default;

  // Waits, then returns the value (just a Status for void) or the error, or rethrows. A promise
  // that is destroyed unkept gives kAborted. After an interruption it can be called again; after
  // anything else, another call gives kFailedPrecondition.
  typename detail::FutureState<T>::Result get() {
    detail::FutureState<T>& state = state_of(state_);
    if (absl::Status status = state.ready.wait(); !status.ok()) return status;
    return state.take();
  }

  // `co_await std::move(future)` is get for a C++20 coroutine, which holds no fiber while it is
  // suspended. It goes on in a new fiber of the runtime where it suspended, never inside the call
  // that keeps the promise. A ready future does not suspend it, and on a plain thread this blocks.
  //
  // It fails by interruption if the fiber is interrupted already, if the runtime is destroyed, or
  // if a sync_wait that started the coroutine is interrupted. The result then stays in the future.
  // The frame may be destroyed while it is suspended, even after the promise is kept, but not once
  // its fiber may have started. Hold no Timeout, Shield, Pin or lock across it.
  auto operator co_await() {
    return detail::FutureAwaiter<T, &detail::FutureState<T>::take>(state_);
  }

  // Only waits. Fails only by interruption.
  absl::Status wait() { return state_of(state_).ready.wait(); }
  [[nodiscard]] bool is_ready() const { return state_of(state_).ready.is_set(); }

  // Hands the result over to a SharedFuture, and leaves this as if moved from.
  SharedFuture<T> share() {
    detail::FutureState<T>& state = state_of(state_);
    state.is_shared = !state.has_reader.exchange(true, std::memory_order_relaxed);
    return SharedFuture<T>(std::move(state_));
  }

 private:
  template <class>
  friend class Promise;
  friend struct detail::FutureCase;
  explicit Future(std::shared_ptr<detail::FutureState<T>> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::FutureState<T>> state_;
};

// One result, for whoever holds the Future. Move-only. Any number may race to set it: the first
// wins and gets true, and a loser keeps what it offered.
template <class T = void>
class Promise {
 public:
  Promise() = default;
  Promise(Promise&&) noexcept = default;
  Promise& operator=(Promise&& other) noexcept {
    Promise former(std::move(other));
    std::swap(state_, former.state_);
    return *this;
  }
  ~Promise() {
    if (state_ == nullptr) return;
    keep([](auto& state) {
      state.result = absl::AbortedError("get from a Future: broken promise");
    });
  }

  // A second call stops the process.
  Future<T> get_future() {
    if (state_of(state_).has_future.exchange(true, std::memory_order_relaxed)) {
      detail::fatal("get_future is called twice on one Promise");
    }
    return Future<T>(state_);
  }

  // If making the value throws, the Future gets that exception.
  template <class U = T>
    requires(!std::is_void_v<T>)
  bool set_value(U&& value) {
    return keep([&](auto& state) { state.result.emplace(std::forward<U>(value)); });
  }
  bool set_value()
    requires std::is_void_v<T>
  {
    return keep([](auto&) {});
  }

  // An OK status or a null exception stops the process.
  bool set_error(absl::Status error) {
    if (error.ok()) detail::fatal("Promise::set_error is given an OK status");
    return keep([&](auto& state) { state.result = std::move(error); });
  }
  bool set_exception(std::exception_ptr exception) {
    if (!exception) detail::fatal("Promise::set_exception is given no exception");
    return keep([&](auto& state) { state.exception = std::move(exception); });
  }

 private:
  template <class Write>
  bool keep(Write write) {
    detail::FutureState<T>& state = state_of(state_);
    if (state.has_writer.exchange(true, std::memory_order_relaxed)) return false;
    try {
      write(state);
    } catch (...) {
      state.exception = std::current_exception();
    }
    state.ready.set();
    return true;
  }

  std::shared_ptr<detail::FutureState<T>> state_ = std::make_shared<detail::FutureState<T>>();
};

// A case for select, which is ready when get would not wait. It leaves the result in the future.
// The handler takes no argument, and is optional.
template <class T, class Handler = detail::NoHandler>
auto on_ready(Future<T>& future, Handler handler = {}) {
  return detail::Handled<detail::FutureCase, Handler>(std::move(handler), future);
}
template <class T, class Handler = detail::NoHandler>
auto on_ready(const SharedFuture<T>& future, Handler handler = {}) {
  return detail::Handled<detail::FutureCase, Handler>(std::move(handler), future);
}

}  // namespace fiberio
