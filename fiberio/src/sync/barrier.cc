#include <stdexcept>

#include <absl/strings/str_cat.h>

#include <fiberio/sync/barrier.h>

#include "wait/thread_role.h"
#include "wait/waiter.h"

namespace fiberio {

using detail::Outcome;

Barrier::Barrier(std::ptrdiff_t parties) : parties_(parties) {
  if (parties < 1) {
    throw std::invalid_argument(absl::StrCat("a Barrier's count is zero or negative: ", parties));
  }
}

Barrier::~Barrier() {
  const detail::SpinGuard guard(lock_);
  if (waiters_.in_use()) detail::destroyed_with_waiters("a Barrier");
}

absl::Status Barrier::arrive_and_wait() {
  constexpr const char* kWhat = "wait at a Barrier";
  detail::Waiter& waiter = detail::Waiter::current();
  if (const Outcome outcome = waiter.cancellation_point(); outcome != Outcome::ok) {
    return to_status(outcome, kWhat);
  }

  detail::WakeList chosen;
  detail::SpinGuard guard(lock_);
  if (++arrived_ == parties_) {
    arrived_ = 0;
    ++round_;
    waiters_.choose_all(chosen);
    return absl::OkStatus();
  }
  const std::uint64_t round = round_;
  detail::WaitNode wait_node(waiter);
  const Outcome outcome = waiter.wait_in(waiters_, wait_node, guard, {{kWhat, this}});
  if (outcome == Outcome::ok) return absl::OkStatus();

  // If the round has ended meanwhile, the others counted on this arrival, so it stands.
  guard.lock();
  if (round_ != round) return absl::OkStatus();
  --arrived_;
  guard.unlock();
  return to_status(outcome, kWhat);
}

}  // namespace fiberio
