#pragma once

#include <utility>

#include <fiberio/asio/detail/initiate.h>
#include <fiberio/asio/errors.h>

namespace fiberio {

// The type of use_fiber, and of its variations.
template <class Executor = detail::NotGiven, class OnInterrupt = detail::NotGiven>
struct UseFiber {
  // Names the executor to start and cancel the operation on. Use this in place of bind_executor.
  // Operations of Asio and Beast know their own, but an adapter such as redirect_error may hide it.
  // With no executor an operation starts on the caller, and gets no cancellation slot.
  template <class Other>
  [[nodiscard]] UseFiber<Other, OnInterrupt> on(Other other) const {
    return {std::move(other), interrupt};
  }

  // Has an interruption run `call` once, in place of the cancellation, to close a socket, say. It
  // runs on the operation's executor, or on the caller if there is none, and only while the
  // operation is under way. What it throws reaches the caller when the operation has ended.
  template <class Call>
  [[nodiscard]] UseFiber<Executor, Call> on_interrupt(Call call) const {
    return {executor, std::move(call)};
  }

  Executor executor;
  OnInterrupt interrupt;
};

// A completion token. The call starts the operation on its executor, and parks the fiber, or blocks
// a plain thread, until it completes. Some other thread must be running that executor.
//
// It returns Status if the handler would get no value, StatusOr<T> for one, and a StatusOr of a
// tuple for more. A leading error_code becomes the status, as in from_asio, and bytes_transferred
// gives the count of a transfer that failed part-way. A leading exception_ptr is rethrown. If the
// handler is destroyed unrun, as when its io_context is, the result is kAborted.
//
// An interruption withdraws an operation that has not started. Otherwise it is passed on as a
// cancellation from Boost 1.77, and before that only through on_interrupt. The call still waits for
// the operation to end, so buffers may live on the stack. It gives kCancelled or kDeadlineExceeded
// if that cut the operation short, and otherwise the operation's own result.
//
// It is refused under fiberio::testing.
inline constexpr UseFiber<> use_fiber = {};  // NOLINT(readability-identifier-naming)

}  // namespace fiberio
