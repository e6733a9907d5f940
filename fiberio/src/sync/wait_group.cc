#include <stdexcept>

#include <absl/strings/str_cat.h>

#include <fiberio/schedulers/detail/fatal.h>
#include <fiberio/sync/wait_group.h>

#include "wait/thread_role.h"
#include "wait/waiter.h"

namespace fiberio {

WaitGroup::WaitGroup(std::ptrdiff_t count) : count_(count) {
  if (count < 0) {
    throw std::invalid_argument(absl::StrCat("a WaitGroup's count is negative: ", count));
  }
}

WaitGroup::~WaitGroup() {
  const detail::SpinGuard guard(lock_);
  if (waiters_.in_use()) detail::destroyed_with_waiters("a WaitGroup");
}

void WaitGroup::add(std::ptrdiff_t count) {
  const detail::SimulationPoints points;
  detail::WakeList chosen;
  const detail::SpinGuard guard(lock_);
  if (__builtin_add_overflow(count_, count, &count_))
    detail::fatal("a WaitGroup's count overflows");
  if (count_ < 0) detail::fatal("a WaitGroup's count goes negative");
  if (count_ == 0) waiters_.choose_all(chosen);
}

absl::Status WaitGroup::wait() {
  return detail::wait_unless("wait for a WaitGroup", lock_, waiters_,
                             [this]() ABSL_NO_THREAD_SAFETY_ANALYSIS { return count_ == 0; });
}

}  // namespace fiberio
