#pragma once

#include <utility>

#include <absl/status/status.h>

#include <fiberio/runtime/fiber_id.h>
#include <fiberio/task/detail/task.h>

namespace fiberio::detail {

class FiberState;

// The part of Fiber<T> that does not depend on T.
class FiberHandle {
 public:
  FiberHandle() = default;
  explicit FiberHandle(FiberState* fiber) : fiber_(fiber) {}
  FiberHandle(FiberHandle&& other) noexcept : fiber_(std::exchange(other.fiber_, nullptr)) {}
  FiberHandle& operator=(FiberHandle&& other) noexcept {
    FiberHandle former(std::move(other));
    std::swap(fiber_, former.fiber_);
    return *this;
  }
  ~FiberHandle() {
    if (fiber_ != nullptr) release();
  }

  [[nodiscard]] bool joinable() const;
  [[nodiscard]] FiberId id() const;
  Task& join();
  absl::Status wait();
  void cancel();
  void detach();
  [[nodiscard]] FiberState* state() const { return fiber_; }

 private:
  void release() noexcept;

  FiberState* fiber_ = nullptr;
};

}  // namespace fiberio::detail
