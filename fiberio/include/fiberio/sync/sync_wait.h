#pragma once

#include <utility>

#include <absl/functional/function_ref.h>

#include <fiberio/base/detail/emptiness.h>
#include <fiberio/sync/detail/sync_wait_driver.h>

namespace fiberio {

// co_await for a fiber or a plain thread: waits for anything that has await_ready, await_suspend
// and await_resume, or an operator co_await. Returns its result or rethrows its exception. An
// rvalue reference is returned as a value. A lazy task starts on the caller, and may end on any
// thread.
//
// It always waits for the end, so the awaitable may use the caller's locals, and no result is lost.
// An interruption of the caller is passed on to the coroutines that the call has started: their
// co_await of a Future fails with it, and so do their other fiberio waits. It does not reach a
// coroutine that something other than a Future has suspended.
template <detail::Awaitable A>
detail::AwaitResult<A> sync_wait(A&& awaitable) {
  return detail::sync_wait(std::forward<A>(awaitable), nullptr);
}

// The same, but if the caller is interrupted before the end, on_interrupt() also runs once, so that
// it can cut the work short. It runs on the caller, under a Shield, and after await_suspend. An
// empty one throws std::invalid_argument.
template <detail::Awaitable A, class OnInterrupt>
detail::AwaitResult<A> sync_wait(A&& awaitable, OnInterrupt&& on_interrupt) {
  if (detail::is_empty_callable(on_interrupt)) detail::throw_empty("sync_wait's on_interrupt");
  const auto interrupt = [&] { static_cast<void>(on_interrupt()); };
  const absl::FunctionRef<void()> reference = interrupt;
  return detail::sync_wait(std::forward<A>(awaitable), &reference);
}

}  // namespace fiberio
