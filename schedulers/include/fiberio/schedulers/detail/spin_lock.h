#pragma once

#include <atomic>
#include <mutex>

#include <absl/base/thread_annotations.h>

#include <fiberio/schedulers/detail/delay_point.h>
#include <fiberio/schedulers/detail/tsan.h>

namespace fiberio::detail {

inline void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// A seq_cst fence.
inline void fence() {
  delay_point();
#ifdef __SANITIZE_THREAD__
  __sync_synchronize();  // The same fence; g++ warns that TSan draws no ordering from the other.
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
  delay_point();
}

// Paces a loop that waits for another thread to finish a few instructions. It spins, then yields
// the processor, and then sleeps: a thread that was preempted by a higher priority gets no turn
// from a yield.
class Backoff {
 public:
  void pause();

 private:
  int rounds_ = 0;
};

// For short sections that never park. Unlocking is one store and the holder's last access, so
// whoever takes the lock next may destroy it.
class ABSL_LOCKABLE SpinLock {
 public:
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() {
    delay_point();
    if (locked_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
      lock_contended();
    }
    tsan_acquire(this);
  }

  bool try_lock() ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true) {
    if (locked_.exchange(true, std::memory_order_acquire)) return false;
    tsan_acquire(this);
    return true;
  }

  void unlock() ABSL_UNLOCK_FUNCTION() {
    tsan_release(this);
    locked_.store(false, std::memory_order_release);
    delay_point();
  }

  // Returns section(), called under the lock. Unless the section itself calls something,
  // the usual case makes no call, and so has no registers to save. It must not throw.
  template <class Section>
  [[gnu::always_inline]] auto hold_for(Section section) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if (!try_lock_quietly()) [[unlikely]] {
      return hold_for_slow(section);
    }
    const Unlock unlock = {*this};
    return section();
  }
  // Fails if the lock is taken, or if locking has to be reported to TSan.
  bool try_lock_quietly() ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true) {
    delay_point();
    return !reports_to_tsan() && !locked_.exchange(true, std::memory_order_acquire);
  }
  [[nodiscard]] bool is_locked() const { return locked_.load(std::memory_order_acquire); }

  // Returns once a holder whose writes the caller has seen is gone. Cheaper than lock and unlock.
  void wait_until_unlocked() const {
    if (is_locked()) [[unlikely]] {
      wait_for_holder();
    }
    tsan_acquire(this);
  }

 private:
  struct Unlock {
    ~Unlock() ABSL_NO_THREAD_SAFETY_ANALYSIS { held.unlock(); }
    SpinLock& held;
  };

  template <class Section>
  [[gnu::noinline]] auto hold_for_slow(Section section) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    lock();
    const Unlock unlock = {*this};
    return section();
  }
  [[gnu::cold]] void lock_contended();
  [[gnu::cold]] void wait_for_holder() const;

  std::atomic<bool> locked_ = false;
};

// Holds a SpinLock, as std::unique_lock would, in a way that clang's thread safety analysis
// follows.
class ABSL_SCOPED_LOCKABLE SpinGuard {
 public:
  explicit SpinGuard(SpinLock& lock) ABSL_EXCLUSIVE_LOCK_FUNCTION(lock) : lock_(lock) {
    lock.lock();
  }
  SpinGuard(SpinLock& lock, std::adopt_lock_t /*held*/) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock)
      : lock_(lock) {}
  SpinGuard(const SpinGuard&) = delete;
  SpinGuard& operator=(const SpinGuard&) = delete;
  ~SpinGuard() ABSL_UNLOCK_FUNCTION() {
    if (is_held_) lock_.unlock();
  }

  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() {
    lock_.lock();
    is_held_ = true;
  }
  void unlock() ABSL_UNLOCK_FUNCTION() {
    is_held_ = false;
    lock_.unlock();
  }

 private:
  SpinLock& lock_;
  bool is_held_ = true;
};

}  // namespace fiberio::detail
