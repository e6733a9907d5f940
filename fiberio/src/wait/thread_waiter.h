#pragma once

#include <condition_variable>
#include <mutex>
#include <span>

#include "wait/waiter.h"

namespace fiberio::detail {

class Worker;

// A plain thread as a waiter. While it waits it drives the workers that it was lent to.
//
// Its waker works under the mutex, and the thread takes the mutex before going on; so the thread,
// its eventfd and its runtimes outlive the waking.
class ThreadWaiter final : public Waiter {
 public:
  static ThreadWaiter& current();
  static const ThreadWaiter* current_if_any();  // Safe in a signal handler.

  // Returns once the waiter has been scheduled, as a suspended fiber does.
  void block(TimePoint alarm, std::span<pollfd> polled);

  void lend_to(Worker& worker);
  void take_back_from(Worker& worker);
  [[nodiscard]] Worker* lent_to() const { return lent_to_; }  // The latest, or null.
  // Runs what is ready on those workers.
  void drive_once();
  // this_fiber::yield, for the calling thread.
  static void yield();

 private:
  ThreadWaiter() : Waiter(nullptr, kNoWorker, 0, -1) {}

  void wake_directly() override;

  // The ways to block. Each takes and returns with the mutex held, and may return early.
  using Lock = std::unique_lock<std::mutex>;
  void sleep(Lock& lock, TimePoint alarm);
  void drive(Lock& lock, TimePoint alarm);
  bool poll(Lock& lock, TimePoint alarm, std::span<pollfd> polled);

  Worker* lent_to_ = nullptr;  // The first of a list.

  std::mutex mutex_;
  std::condition_variable unblocked_;
  bool scheduled_ = false;
  // How to reach it while it is blocked, if not by the condition variable.
  Worker* driving_ = nullptr;
  int eventfd_ = -1;
};

}  // namespace fiberio::detail
