#pragma once

#include <atomic>
#include <cstdint>

#include <fiberio/schedulers/detail/spin_lock.h>
#include <fiberio/schedulers/detail/wait_list.h>

namespace fiberio {

// A lock that parks the fiber, or blocks the plain thread, and may be held across any wait. It
// works with std::lock_guard, unique_lock and scoped_lock. No waiter starves.
//
// Locking it twice, unlocking another's and destroying one that has waiters stop the process.
class Mutex {
 public:
  Mutex() = default;
  Mutex(const Mutex&) = delete;
  Mutex& operator=(const Mutex&) = delete;
  ~Mutex();

  // Ignores interruption.
  void lock();
  [[nodiscard]] bool try_lock();
  void unlock();

 private:
  bool try_take(std::uintptr_t self);
  bool spin_for(std::uintptr_t self);
  bool try_give_up(std::uintptr_t self);
  void lock_slow();
  void unlock_slow();

  std::atomic<std::uintptr_t> state_ = 0;
  detail::SpinLock lock_;
  int contenders_ ABSL_GUARDED_BY(lock_) = 0;
  detail::WaitList waiters_ ABSL_GUARDED_BY(lock_);
};

}  // namespace fiberio
