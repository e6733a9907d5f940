#pragma once

// The waits of one hooked call, on any number of descriptors. A call goes:
//
//   1. note_edges
//   2. Try the syscall in a form that cannot block, and return if that settles it.
//   3. park, and start again.
//
// FdContext explains why no edge is missed. A bare descriptor is watched level-triggered, for
// POLLIN or POLLOUT. That would spin on one that is ready in a way that the call cannot use, such
// as with too little to peek at or an error queue that is not empty. So after a few wakeups that
// lead nowhere, the call vouches for its descriptors as a Watcher does, and is woken only by news.

#include <cstdint>
#include <mutex>

#include <absl/container/inlined_vector.h>

#include <fiberio/reactor/detail/fd_context.h>
#include <fiberio/sync/detail/select_case.h>

#include "hooks/call.h"

namespace fiberio::detail::hooks {

class Wait {
 public:
  explicit Wait(FiberState& fiber) : fiber_(fiber) {}
  Wait(const Wait&) = delete;
  Wait& operator=(const Wait&) = delete;
  ~Wait() {
    if (edge_triggered_) count_as_watcher(-1);
  }

  // The descriptor must have a context. Add them all before the first attempt.
  void add(FdRef ref, Direction direction) { cases_.emplace_back(ref, direction); }
  // For urgent data, which only an edge-triggered registration reports.
  void want_edges() { wants_edges_ = true; }

  void note_edges() {
    for (EdgeCase& each : cases_) each.note_edges();
  }
  // Returns 0 when it is worth trying again, which it is after a close. Otherwise kElapsed or an
  // errno.
  int park(TimePoint until);
  // For one descriptor, in place of a first attempt that would most likely fail. It returns at once
  // unless the registration is sure to report readiness that is there already.
  void park_before_trying(TimePoint until);

  // Wakeups since the call last got anywhere.
  [[nodiscard]] int fruitless() const { return fruitless_; }
  void note_progress() { fruitless_ = 0; }

 private:
  class EdgeCase final : public SelectCase {
   public:
    EdgeCase(FdRef ref, Direction direction)
        : ref_(ref), direction_(direction), cancellations_(ref.context->cancellations(direction)) {}

    void note_edges() { edges_ = ref_.context->edges(direction_); }
    void count_as_watcher(int change) const;

    SpinLock* lock() override { return &ref_.context->lock(); }
    bool try_commit(WakeList& chosen) override;
    bool get_ready_to_wait(Waiter& waiter) override;
    WaitList* list() override { return &ref_.context->waiters(direction_); }
    WaitNode* wait_node() override { return &wait_node_; }
    [[nodiscard]] bool was_performed() const override { return true; }
    [[nodiscard]] Awaited awaited() const override;
    [[nodiscard]] int error() const;
    [[nodiscard]] bool is_pollable() const { return pollable_; }
    [[nodiscard]] bool is_edge_triggered() const { return ref_.context->is_edge_triggered(); }

   private:
    FdRef ref_;
    Direction direction_;
    bool pollable_ = true;
    bool refused_ = false;  // The kernel had no room for the registration.
    std::uint32_t cancellations_;
    std::uint32_t edges_ = 0;
    FdWaitNode wait_node_;
  };

  void count_as_watcher(int change);
  int park_on_one(TimePoint until, SpinGuard& guard);
  int park_on_many(TimePoint until);

  FiberState& fiber_;
  absl::InlinedVector<EdgeCase, 2> cases_;
  int fruitless_ = 0;
  bool wants_edges_ = false;
  bool edge_triggered_ = false;
};

}  // namespace fiberio::detail::hooks
