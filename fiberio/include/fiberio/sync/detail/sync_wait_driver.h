#pragma once

#include <coroutine>
#include <type_traits>
#include <utility>

#include <absl/functional/function_ref.h>

namespace fiberio::detail {

// Finds the awaiter as co_await would.
template <class A>
decltype(auto) awaiter_of(A&& awaitable) {
  if constexpr (requires { std::forward<A>(awaitable).operator co_await(); }) {
    return std::forward<A>(awaitable).operator co_await();
  } else if constexpr (requires { operator co_await(std::forward<A>(awaitable)); }) {
    return operator co_await(std::forward<A>(awaitable));
  } else {
    return (awaitable);
  }
}

template <class A>
using AwaiterOf = std::remove_reference_t<decltype(awaiter_of(std::declval<A>()))>;

template <class A>
concept Awaitable = requires(AwaiterOf<A>& awaiter) {
  static_cast<bool>(awaiter.await_ready());
  awaiter.await_resume();
};

// An rvalue reference may lead into the awaiter, which sync_wait destroys, so it becomes a value.
template <class A, class Result = decltype(std::declval<AwaiterOf<A>&>().await_resume())>
using AwaitResult =
    std::conditional_t<std::is_rvalue_reference_v<Result>, std::remove_cvref_t<Result>, Result>;

// Calls `start` with a coroutine's handle. If that returns true, waits until the handle has been
// resumed. `on_interrupt` may be null.
void wait_until_resumed(absl::FunctionRef<bool(std::coroutine_handle<>)> start,
                        const absl::FunctionRef<void()>* on_interrupt);

// It takes the steps of a co_await one by one, on the caller's stack. So the result needs no
// storage, an exception no transport, and each type of awaitable no coroutine of its own.
template <class A>
AwaitResult<A> sync_wait(A&& awaitable, const absl::FunctionRef<void()>* on_interrupt) {
  decltype(auto) awaiter = detail::awaiter_of(std::forward<A>(awaitable));
  const auto start = [&awaiter](std::coroutine_handle<> continuation) {
    using Next = decltype(awaiter.await_suspend(continuation));
    if constexpr (std::is_same_v<Next, bool>) {
      return awaiter.await_suspend(continuation);
    } else if constexpr (std::is_void_v<Next>) {
      awaiter.await_suspend(continuation);
      return true;
    } else {
      awaiter.await_suspend(continuation).resume();
      return true;
    }
  };
  if (!awaiter.await_ready()) wait_until_resumed(start, on_interrupt);
  return awaiter.await_resume();
}

}  // namespace fiberio::detail
