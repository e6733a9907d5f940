#pragma once

#include <functional>
#include <type_traits>
#include <utility>

#include <absl/status/status.h>

#include <fiberio/task/detail/task.h>
#include <fiberio/wait/detail/group_member.h>

namespace fiberio::detail {

template <class F, class... Args>
absl::Status status_of(F&& function, Args&... args) {
  using Result = std::remove_cv_t<std::invoke_result_t<F, Args&...>>;
  static_assert(std::is_void_v<Result> || std::is_same_v<Result, absl::Status>,
                "a scope's body and children return void or absl::Status");
  if (is_empty_callable(function)) throw_empty("a scope's body");
  if constexpr (std::is_void_v<Result>) {
    std::invoke(std::forward<F>(function), args...);
    return absl::OkStatus();
  } else {
    return std::invoke(std::forward<F>(function), args...);
  }
}

// The task of a fiber in a scope. Its outcome goes to the scope, so it has no result.
class ScopeChild : public Task, public GroupMember {
 public:
  void run() final;
  virtual absl::Status call() = 0;
};

template <class F>
class ScopeChildFor final : public ScopeChild {
 public:
  template <class Source>
  ScopeChildFor(std::in_place_t tag, Source&& body) : body_(tag, std::forward<Source>(body)) {}

  absl::Status call() override { return status_of(body_); }

 private:
  OneShot<F> body_;
};

}  // namespace fiberio::detail
