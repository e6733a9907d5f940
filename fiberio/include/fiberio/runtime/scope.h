#pragma once

#include <type_traits>
#include <utility>

#include <absl/status/status.h>

#include <fiberio/runtime/fiber.h>
#include <fiberio/task/detail/run_scope.h>
#include <fiberio/task/detail/scope_child.h>

namespace fiberio {

namespace detail {
class ScopeState;
}

// A group of fibers that end before with_scope returns, so they may use its caller's locals. Any
// fiber or thread may call these for as long as the body or any child is running.
class Scope {
 public:
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  // `child` returns void or Status. Throws as Runtime::spawn does.
  template <class F>
  void spawn(F&& child) {
    start(nullptr, detail::TaskRecipe::of<detail::ScopeChildFor>(std::forward<F>(child)));
  }
  template <class F>
  void spawn(SpawnOptions options, F&& child) {
    start(&options, detail::TaskRecipe::of<detail::ScopeChildFor>(std::forward<F>(child)));
  }

  // Cancels the body and the children, later ones too. The kCancelled that their waits then give is
  // not a failure; one from anywhere else is.
  void cancel();

 private:
  friend class detail::ScopeState;
  Scope() = default;
  ~Scope() = default;

  void start(SpawnOptions* options, const detail::TaskRecipe& task);
};

// Runs body(scope) on the calling fiber, then waits for every child. The body and the children
// return void or Status, and share the cancellation and Timeouts that are in force here.
//
// The first failure, a bad status or an exception, cancels the rest and is returned or rethrown;
// later ones are dropped. An interruption from outside counts as a failure. Stops the process
// outside a fiber.
template <class F>
absl::Status with_scope(F&& body) {
  return detail::run_scope(
      [&](Scope& scope) { return detail::status_of(std::forward<F>(body), scope); }, nullptr);
}

// The same, except that a child's failure ends only that child, and goes to on_error(Status). An
// exception arrives as kUnknown, with its message, or if value() threw it, as that status. on_error
// runs on the failed child, one call at a time, and is not told of the scope's own interruption.
// The scope still fails if the body does, or if on_error throws.
template <class F, class OnError>
absl::Status with_scope(F&& body, OnError&& on_error) {
  if (detail::is_empty_callable(on_error)) detail::throw_empty("a scope's on_error");
  const auto report = [&](absl::Status&& status) { on_error(std::move(status)); };
  const detail::ErrorHandler handler = report;
  return detail::run_scope(
      [&](Scope& scope) { return detail::status_of(std::forward<F>(body), scope); }, &handler);
}

}  // namespace fiberio
