#include "worker/handoff.h"

#include <algorithm>

namespace fiberio::detail {

bool Handoff::is_overdue(TimePoint now) {
  if (others_.empty()) return false;
  deadline_ = std::min(deadline_, now + patience_);
  return now >= deadline_;
}

// clang cannot follow a lock that is taken by try_lock and released after the one around it.
bool HandoffList::revoke_overdue(TimePoint now) ABSL_NO_THREAD_SAFETY_ANALYSIS {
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
    if (!handoff.is_overdue(now)) {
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
