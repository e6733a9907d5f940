#include "worker/handoff.h"

#include <algorithm>

namespace fiberio::detail {
namespace {

bool any_can_run_without(const WorkerSlot& worker, const WaitList& list) {
  return std::ranges::any_of(list.waiters(), [&](const WaitNode& node) {
    const Wakeable& waiter = *node.runnable;
    const bool may_move = waiter.is_movable() || worker.dispatcher().moves_fibers();
    return waiter.home() != &worker || (may_move && waiter.pin() == kNoWorker);
  });
}

}  // namespace

// clang cannot follow a lock that is taken by try_lock and released after the one around it.
bool HandoffList::revoke_overdue(const WorkerSlot& worker, std::chrono::nanoseconds stuck_for)
    ABSL_NO_THREAD_SAFETY_ANALYSIS {
  // A lock may have a long run of handoffs here, and its queue is searched once for them all.
  const WaitList* searched = nullptr;
  bool would_help = false;
  const auto is_overdue = [&](const Handoff& handoff) {
    if (stuck_for < handoff.patience_) return false;
    if (std::exchange(searched, &handoff.others_) != &handoff.others_) {
      would_help = any_can_run_without(worker, handoff.others_);
    }
    return would_help;
  };

  bool any = false;
  List standing;  // Their waiters can still unlink them, under lock_.
  SpinGuard guard(lock_);
  for (Backoff backoff; !handoffs_.empty();) {
    Handoff& handoff = handoffs_.front();
    SpinLock& its_lock = handoff.lock_;
    if (!its_lock.try_lock()) {
      guard.unlock();
      backoff.pause();
      guard.lock();
      continue;
    }
    handoffs_.pop_front();
    if (!is_overdue(handoff)) {
      standing.push_back(handoff);
      its_lock.unlock();
      continue;
    }
    guard.unlock();  // The next waiter may be on this worker too.
    {
      WakeList next;
      const SpinGuard its_guard(its_lock, std::adopt_lock);
      handoff.state_ = Handoff::State::revoked;
      handoff.patience_ = std::max(2 * handoff.patience_, std::chrono::milliseconds(1));
      handoff.revoke(next);
    }
    any = true;
    guard.lock();
  }
  handoffs_.swap(standing);
  return any;
}

}  // namespace fiberio::detail
