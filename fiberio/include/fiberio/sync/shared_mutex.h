#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include <fiberio/schedulers/detail/spin_lock.h>
#include <fiberio/schedulers/detail/wait_list.h>

namespace fiberio {
namespace detail {
class Waiter;
}  // namespace detail

// A lock for one writer or many readers. It works with std::shared_lock too. Waiters are served in
// arrival order, so neither kind starves; a reader must therefore not lock again, since a writer
// may have come between. Only a waiter whose worker is stuck is overtaken. Locking ignores
// interruption. A writer's misuse stops the process, as for Mutex; readers are only counted. A
// loop of tries yields, as on a Mutex.
class SharedMutex {
 public:
  SharedMutex() = default;
  SharedMutex(const SharedMutex&) = delete;
  SharedMutex& operator=(const SharedMutex&) = delete;
  ~SharedMutex();

  void lock();
  [[nodiscard]] bool try_lock();
  void unlock();

  void lock_shared();
  [[nodiscard]] bool try_lock_shared();
  void unlock_shared();

 private:
  enum class Access : bool { shared, exclusive };
  class Request;

  void wait_for(Access access);
  void park_for(detail::Waiter& waiter, Access access, detail::SpinGuard& guard);
  bool try_for(Access access);
  void unlock_shared_slow();
  bool grant(Access access, std::uintptr_t identity) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void grant_to_waiters(detail::WakeList& chosen) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);

  detail::SpinLock lock_;
  std::atomic<std::uintptr_t> writer_ = 0;  // Atomic only so that a dump can read it.
  std::size_t readers_ ABSL_GUARDED_BY(lock_) = 0;
  detail::WaitList waiters_ ABSL_GUARDED_BY(lock_);
};

}  // namespace fiberio
