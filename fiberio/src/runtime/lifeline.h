#pragma once

#include <memory>
#include <mutex>

#include <fiberio/schedulers/detail/relaxed.h>

#include "runtime/runtime_state.h"

namespace fiberio::detail {

// Lets an object that may outlive its runtime start fibers on it, from any thread.
//
// Shutdown cuts the line under the mutex, and only then waits for the fibers. So a fiber that is
// started under the mutex is waited for. One of the runtime's own fibers needs no mutex, and may
// see the cut late, since shutdown waits for it and so for any that it starts.
class Lifeline {
 public:
  // Holds a runtime's one Lifeline.
  class Keeper final : public Service {
   public:
    static constexpr Kind kKind = Kind::lifeline;

    explicit Keeper(const RuntimeState& runtime) : line_(std::make_shared<Lifeline>(runtime)) {}
    [[nodiscard]] const std::shared_ptr<Lifeline>& lifeline() const { return line_; }

   private:
    void shut_down() override {
      const std::lock_guard guard(line_->mutex_);
      line_->is_cut_ = true;
    }

    const std::shared_ptr<Lifeline> line_;
  };

  explicit Lifeline(const RuntimeState& runtime) : runtime_(&runtime) {}

  // Calls start(), which must not wait, and returns true; unless the runtime has begun to shut
  // down.
  template <class Start>
  bool while_alive(Start start) {
    const FiberState* caller = FiberState::current();
    std::unique_lock guard(mutex_, std::defer_lock);
    if (caller == nullptr || caller->owner != runtime_) guard.lock();
    if (is_cut_) return false;
    start();
    return true;
  }

 private:
  const WorkerOwner* const runtime_;  // It is only compared.
  std::mutex mutex_;
  Relaxed<bool> is_cut_;
};

}  // namespace fiberio::detail
