#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include <absl/status/status.h>

#include <fiberio/task/detail/fiber_handle.h>

namespace fiberio {

namespace detail {
class FinishCase;
struct Spawner;
}  // namespace detail

// NOLINTBEGIN(readability-redundant-member-init): these let callers name only some fields.
struct SpawnOptions {
  std::string name = {};             // Shown when it overflows its stack or throws unobserved.
  std::optional<int> worker = {};    // Pins the fiber to this worker, under every policy.
  int fd = -1;                       // The descriptor it will serve, for the policy.
  std::optional<int> priority = {};  // For the policy. Unset, it is the spawning fiber's, or 0.
  std::optional<int> group = {};     // The same.
  std::size_t stack_size = 0;        // 0: the runtime's.
  // As RuntimeOptions::hooks. Unset, it is the spawning fiber's, or from outside, the runtime's.
  std::optional<bool> hooks = {};
};
// NOLINTEND(readability-redundant-member-init)

// What a fiber that runs an F returns. Never a reference.
template <class F>
using ResultOf = std::invoke_result_t<std::decay_t<F>>;

// Owns a fiber. Destroying or overwriting a joinable handle cancels the fiber and waits for it, as
// std::jthread does. The handle works on any thread, and may outlive the runtime.
//
// An exception that nobody joins is printed with the fiber's name, and the process terminates.
// One case is exempt: StatusOr::value() throwing the interruption of an interrupted fiber. If T is
// a Status or StatusOr, that status becomes the result; otherwise join rethrows it.
template <class T = void>
class [[nodiscard]] Fiber {
 public:
  Fiber() = default;

  // False when empty, moved from, joined or detached.
  [[nodiscard]] bool joinable() const { return handle_.joinable(); }

  // It stays the same after a join. A handle that is empty or detached has the id of no fiber.
  [[nodiscard]] FiberId id() const { return handle_.id(); }

  // Waits for the end, then returns the result or rethrows the exception. If the caller is
  // interrupted, it cancels the fiber and waits on. Joining twice, or oneself, stops the process.
  T join() { return static_cast<detail::TaskWithResult<T>&>(handle_.join()).take_result(); }

  // Only waits for the end. An interruption leaves the fiber alone. Any number may wait at once.
  absl::Status wait() { return handle_.wait(); }

  // Makes the fiber's current and later waits fail with kCancelled. Does not wait, and may be
  // called while another joins. A fiber cancelled before its start still runs.
  void cancel() { handle_.cancel(); }

  // Lets the fiber run on unowned. Its runtime still drains and cancels it.
  void detach() { handle_.detach(); }

 private:
  friend class detail::FinishCase;
  friend struct detail::Spawner;

  explicit Fiber(detail::FiberHandle handle) : handle_(std::move(handle)) {}

  detail::FiberHandle handle_;
};

}  // namespace fiberio
