#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <type_traits>
#include <utility>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <fiberio/base/detail/emptiness.h>
#include <fiberio/runtime/fiber.h>

namespace fiberio {

// offload with threads and a queue of its own, so that one slow dependency cannot take the threads
// that other calls need. It belongs to no runtime: any fiber or thread may use it, and a forked
// child's copy starts threads of its own.
class BlockingPool {
 public:
  // What run returns for a call that returns a T.
  template <class T>
  using Result = std::conditional_t<std::is_void_v<T> || std::is_same_v<T, absl::Status>,
                                    absl::Status, absl::StatusOr<T>>;

  // At most `threads` calls run at once. Threads start as they are needed, and each ends after a
  // second without work. Throws std::invalid_argument if `threads` is less than 1.
  explicit BlockingPool(int threads);
  BlockingPool(const BlockingPool&) = delete;
  BlockingPool& operator=(const BlockingPool&) = delete;
  // Joins the threads. If a run has not returned, this stops the process.
  ~BlockingPool();

  // Makes the call on one of the threads, in arrival order, and returns its result or rethrows its
  // exception. If the caller is interrupted before the call has started, the call is dropped and
  // the interruption returned. One that has started is waited for, so it may use the caller's
  // locals. A call that uses its own pool is served at once, on the thread that it already has.
  //
  // Fails with the errno if there is no thread and none can be started. Throws
  // std::invalid_argument for an empty call.
  template <class F>
  Result<ResultOf<F>> run(F&& call) {
    using T = ResultOf<F>;
    static_assert(!std::is_reference_v<T>, "a BlockingPool cannot return a reference");
    if (detail::is_empty_callable(call)) detail::throw_empty("a BlockingPool's call");
    const auto invoke = [&] { return std::invoke(std::decay_t<F>(std::forward<F>(call))); };
    if constexpr (std::is_void_v<T>) {
      return run_erased(invoke);
    } else {
      std::optional<Result<T>> result;
      absl::Status status = run_erased([&] {
        if constexpr (std::is_same_v<T, absl::Status>) {
          result.emplace(invoke());
        } else {
          result.emplace().emplace(invoke());  // As the value, even if it is a StatusOr itself.
        }
      });
      if (!status.ok()) result.emplace(std::move(status));
      return *std::move(result);
    }
  }

 private:
  struct State;

  absl::Status run_erased(absl::FunctionRef<void()> call);
  State& state();

  const int threads_;
  std::atomic<State*> state_;  // Owned.
};

}  // namespace fiberio
