#pragma once

#include <atomic>
#include <cstdint>

#include <absl/status/status.h>

#include <fiberio/schedulers/detail/outcome.h>
#include <fiberio/schedulers/detail/spin_lock.h>
#include <fiberio/schedulers/detail/wait_list.h>

namespace fiberio {
namespace detail {
class Waiter;
enum class Interruptible : bool;
}  // namespace detail

// A lock that parks the fiber, or blocks the plain thread, and may be held across any wait. It
// works with std::lock_guard, unique_lock and scoped_lock. No waiter starves, and one whose worker
// is stuck does not hold up the others.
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
  // Fails only by interruption, and then does not hold the lock.
  absl::Status lock_interruptibly();
  // Never waits for the lock. After 1,024 failed tries with no switch between them, it yields, so
  // that a loop of tries lets the holder run.
  [[nodiscard]] bool try_lock();
  void unlock();

 private:
  class Request;

  bool try_take(std::uintptr_t self);
  bool spin_for(std::uintptr_t self);
  bool try_give_up(std::uintptr_t self);
  bool take_or_mark_waiters(std::uintptr_t self) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void lock_slow();
  detail::Outcome contend(detail::Waiter& waiter, detail::Interruptible interruptible);
  void unlock_slow();
  Request* release_to_next() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);

  std::atomic<std::uintptr_t> state_ = 0;
  detail::SpinLock lock_;
  int contenders_ ABSL_GUARDED_BY(lock_) = 0;
  detail::WaitList waiters_ ABSL_GUARDED_BY(lock_);
};

}  // namespace fiberio
