#include <stdexcept>

#include <absl/strings/str_cat.h>

#include <fiberio/schedulers/detail/fatal.h>
#include <fiberio/sync/semaphore.h>

#include "task/failed_try.h"
#include "wait/thread_role.h"
#include "wait/waiter.h"

namespace fiberio {

Semaphore::Semaphore(std::ptrdiff_t permits) : permits_(permits) {
  if (permits < 0) {
    throw std::invalid_argument(absl::StrCat("a Semaphore's count is negative: ", permits));
  }
}

Semaphore::~Semaphore() {
  const detail::SpinGuard guard(lock_);
  if (waiters_.in_use()) detail::destroyed_with_waiters("a Semaphore");
}

bool Semaphore::take_permit() {
  if (permits_ == 0) return false;
  --permits_;
  return true;
}

absl::Status Semaphore::acquire() {
  return detail::wait_unless("acquire a Semaphore", lock_, waiters_,
                             [this]() ABSL_NO_THREAD_SAFETY_ANALYSIS { return take_permit(); });
}

absl::StatusOr<Semaphore::Permit> Semaphore::acquire_permit() {
  if (absl::Status status = acquire(); !status.ok()) return status;
  return Permit(this);
}

bool Semaphore::try_acquire() {
  detail::simulation_point();
  detail::SpinGuard guard(lock_);
  if (take_permit()) return true;
  guard.unlock();
  return detail::fail_try();
}

void Semaphore::release(std::ptrdiff_t permits) {
  const detail::SimulationPoints points;
  if (permits < 0) detail::fatal("Semaphore::release is given a negative count");
  detail::WakeList chosen;
  const detail::SpinGuard guard(lock_);
  // A chosen waiter has its permit; only the rest are counted.
  for (; permits > 0; --permits) {
    detail::WaitNode* wait_node = waiters_.choose_one();
    if (wait_node == nullptr) break;
    chosen.add(*wait_node);
  }
  if (__builtin_add_overflow(permits_, permits, &permits_)) {
    detail::fatal("a Semaphore's count overflows");
  }
}

}  // namespace fiberio
