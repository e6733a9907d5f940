#pragma once

#include <cstddef>
#include <cstdint>

#include <absl/status/status.h>

#include <fiberio/schedulers/detail/spin_lock.h>
#include <fiberio/schedulers/detail/wait_list.h>

namespace fiberio {

// Holds fibers and threads until a fixed number have arrived, round after round.
class Barrier {
 public:
  // Throws std::invalid_argument for a count below one.
  explicit Barrier(std::ptrdiff_t parties);
  Barrier(const Barrier&) = delete;
  Barrier& operator=(const Barrier&) = delete;
  ~Barrier();

  // Fails only by interruption, and then does not count as having arrived.
  absl::Status arrive_and_wait();

 private:
  detail::SpinLock lock_;
  const std::ptrdiff_t parties_;
  std::ptrdiff_t arrived_ ABSL_GUARDED_BY(lock_) = 0;
  std::uint64_t round_ ABSL_GUARDED_BY(lock_) = 0;
  detail::WaitList waiters_ ABSL_GUARDED_BY(lock_);
};

}  // namespace fiberio
