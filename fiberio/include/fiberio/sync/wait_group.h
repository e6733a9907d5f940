#pragma once

#include <cstddef>

#include <absl/status/status.h>

#include <fiberio/schedulers/detail/spin_lock.h>
#include <fiberio/schedulers/detail/wait_list.h>

namespace fiberio {

// A count of unfinished jobs. It can be used again after it reaches zero.
class WaitGroup {
 public:
  // Throws std::invalid_argument for a negative count.
  explicit WaitGroup(std::ptrdiff_t count = 0);
  WaitGroup(const WaitGroup&) = delete;
  WaitGroup& operator=(const WaitGroup&) = delete;
  ~WaitGroup();

  // Taking the count below zero stops the process.
  void add(std::ptrdiff_t count = 1);
  void done() { add(-1); }

  // Waits until the count is zero. Fails only by interruption.
  absl::Status wait();

 private:
  detail::SpinLock lock_;
  std::ptrdiff_t count_ ABSL_GUARDED_BY(lock_);
  detail::WaitList waiters_ ABSL_GUARDED_BY(lock_);
};

}  // namespace fiberio
