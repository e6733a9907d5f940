#pragma once

#include <mutex>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <fiberio/sync/mutex.h>

namespace fiberio {

// As std::condition_variable, for a Mutex, with no spurious wakeups. A wait fails only by
// interruption, and has then taken no notification. It always returns with the lock held.
class ConditionVariable {
 public:
  ConditionVariable() = default;
  ConditionVariable(const ConditionVariable&) = delete;
  ConditionVariable& operator=(const ConditionVariable&) = delete;
  ~ConditionVariable();

  absl::Status wait(std::unique_lock<Mutex>& lock);
  // Waits until ready() is true.
  absl::Status wait(std::unique_lock<Mutex>& lock, absl::FunctionRef<bool()> ready);

  void notify_one();
  void notify_all();

 private:
  detail::SpinLock lock_;
  detail::WaitList waiters_ ABSL_GUARDED_BY(lock_);
};

}  // namespace fiberio
