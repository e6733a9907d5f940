#pragma once

// Fibers that wait at an address, as threads do on a futex. It serves the objects of libc and
// libstdc++, which have no room for a list of fibers. The address is only a key, and is never read,
// so a waker may use it after the object has gone. A wakeup can be spurious for that reason.
//
// A waiter counts itself in its bucket, and then looks at the object, both under the bucket's lock.
// A waker changes the object, and then reads the count. With a full barrier between the two steps
// on each side, either the waiter sees the change or the waker sees the waiter. The waker's barrier
// must cost next to nothing, since all threads pass here; each kind of object says what provides
// it.

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include <absl/functional/function_ref.h>

#include "task/fiber_state.h"

namespace fiberio::detail::hooks {

class ParkingLot {
 public:
  // `what` is a literal that describes a wait here, for dumps.
  constexpr explicit ParkingLot(const char* what) : what_(what) {}

  // Parks the fiber unless should_park, which is called under a spin lock, returns false. Returns
  // ok, or Outcome::elapsed at `end`. The only interruption that it returns is a pthread_cancel,
  // which the hook then acts on. It leaves errno alone.
  Outcome park(FiberState& fiber, const void* address, TimePoint end,
               absl::FunctionRef<bool()> should_park);

  // False if no fiber is parked at the address. It is safe in a signal handler; the rest are not.
  bool may_have_waiters(const void* address) { return bucket_for(address).waiters.load() != 0; }
  void unpark_one(const void* address) { unpark(bucket_for(address), address, false); }
  void unpark_all(const void* address) { unpark(bucket_for(address), address, true); }
  void unpark_everyone();

 private:
  struct alignas(64) Bucket {
    std::atomic<int> waiters = 0;
    SpinLock lock;
    // A WaitList cannot be a constant, so it is made in `storage` at first use.
    WaitList* list ABSL_GUARDED_BY(lock) = nullptr;
    alignas(WaitList) std::array<std::byte, sizeof(WaitList)> storage = {};
  };

  Bucket& bucket_for(const void* address) {
    constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    return buckets_[(reinterpret_cast<std::uintptr_t>(address) * kGoldenRatio) >> (64 - kHashBits)];
  }
  // A null address matches every waiter.
  static void unpark(Bucket& bucket, const void* address, bool all);
  // A forked child has none of its parent's fibers.
  [[gnu::constructor(101)]] static void clear_after_forks();

  static constexpr int kHashBits = 6;
  std::array<Bucket, 1 << kHashBits> buckets_ = {};
  const char* what_;
};

inline constinit ParkingLot condition_waiters("wait on a pthread condition variable");
inline constinit ParkingLot semaphore_waiters("wait on a POSIX semaphore");
inline constinit ParkingLot future_waiters("wait on a std::future");

}  // namespace fiberio::detail::hooks
