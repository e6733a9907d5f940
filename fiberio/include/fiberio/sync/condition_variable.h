#pragma once

#include <mutex>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <fiberio/sync/mutex.h>

namespace fiberio {

// As std::condition_variable and condition_variable_any, with no spurious wakeups. A wait fails
// only by interruption, and has then taken no notification. It always returns with the lock held.
class ConditionVariable {
 public:
  ConditionVariable() = default;
  ConditionVariable(const ConditionVariable&) = delete;
  ConditionVariable& operator=(const ConditionVariable&) = delete;
  ~ConditionVariable();

  absl::Status wait(std::unique_lock<Mutex>& lock);
  // Waits until ready() is true.
  absl::Status wait(std::unique_lock<Mutex>& lock, absl::FunctionRef<bool()> ready);

  // The same for anything that has lock and unlock, such as a shared_lock of a SharedMutex.
  template <class Lock>
  absl::Status wait(Lock& lock) {
    return wait_any({[&] { lock.lock(); }, [&] { lock.unlock(); }});
  }
  template <class Lock>
  absl::Status wait(Lock& lock, absl::FunctionRef<bool()> ready) {
    return wait_any({[&] { lock.lock(); }, [&] { lock.unlock(); }}, ready);
  }

  void notify_one();
  void notify_all();

 private:
  struct AnyLock {
    absl::FunctionRef<void()> lock;
    absl::FunctionRef<void()> unlock;
  };
  class Proxy;

  absl::Status wait_any(const AnyLock& lock);
  absl::Status wait_any(const AnyLock& lock, absl::FunctionRef<bool()> ready);

  detail::SpinLock lock_;
  detail::WaitList waiters_ ABSL_GUARDED_BY(lock_);
};

}  // namespace fiberio
