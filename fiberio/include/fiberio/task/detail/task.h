#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <variant>

#include <absl/status/statusor.h>

namespace fiberio::detail {

// A fiber's callable and result. It is stored in the same block as the fiber's record. Running it
// destroys the callable and discard_result the rest, so its own destructor is never called.
class Task {
 public:
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;

  // Calls the callable and destroys it, both on the fiber.
  virtual void run() = 0;
  // Makes the status the result, if the result's type can hold one.
  virtual bool fail_with(const absl::Status& /*status*/) { return false; }
  virtual void discard_result() {}

  const bool result_has_destructor;  // Otherwise discard_result can be skipped.

 protected:
  explicit Task(bool has_destructor = false) : result_has_destructor(has_destructor) {}
  ~Task() = default;
};

template <class T>
inline constexpr bool kHoldsStatus = std::is_same_v<T, absl::Status>;
template <class T>
inline constexpr bool kHoldsStatus<absl::StatusOr<T>> = true;

template <class T>
class TaskWithResult : public Task {
 public:
  bool fail_with([[maybe_unused]] const absl::Status& status) final {
    constexpr bool kFits = kHoldsStatus<std::remove_cv_t<T>>;
    if constexpr (kFits) result_.emplace(status);
    return kFits;
  }
  void discard_result() final { result_.reset(); }

  T take_result() {
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): a fiber without a result has thrown.
    if constexpr (!std::is_void_v<T>) return std::move(*result_);
  }

 protected:
  using Result = std::conditional_t<std::is_void_v<T>, std::monostate, std::remove_cv_t<T>>;

  TaskWithResult() : Task(!std::is_trivially_destructible_v<Result>) {}

  std::optional<Result> result_;
};

// A callable that is destroyed by its call, which it must get.
template <class F>
class OneShot {
 public:
  template <class Source>
  OneShot(std::in_place_t /*tag*/, Source&& function) : function_(std::forward<Source>(function)) {}
  OneShot(const OneShot&) = delete;
  OneShot& operator=(const OneShot&) = delete;
  ~OneShot() {}  // NOLINT(modernize-use-equals-default): the call destroys the union's member.

  std::invoke_result_t<F> operator()() {
    // A std::unique_ptr would do, but a new kind of one for each lambda is slow to compile.
    const struct Destroy {
      ~Destroy() { function.~F(); }
      F& function;
    } destroy = {function_};
    return std::invoke(std::move(function_));
  }

 private:
  union {
    F function_;  // NOLINT(readability-identifier-naming): it is private, through the union.
  };
};

template <class F>
class TaskFor final : public TaskWithResult<std::invoke_result_t<F>> {
 public:
  template <class Source>
  TaskFor(std::in_place_t tag, Source&& body) : body_(tag, std::forward<Source>(body)) {}

  void run() override {
    if constexpr (std::is_void_v<std::invoke_result_t<F>>) {
      body_();
    } else {
      this->result_.emplace(body_());
    }
  }

 private:
  OneShot<F> body_;
};

}  // namespace fiberio::detail
