#pragma once

#include <poll.h>

#include <condition_variable>
#include <mutex>
#include <span>

#include "worker/worker.h"

namespace fiberio::detail {

// How a plain thread waits. Meanwhile it drives the workers that it was lent to.
//
// Its waker works under the mutex, and the thread takes the mutex before going on; so the thread,
// its eventfd and its runtimes outlive the waking.
class ThreadParker {
 public:
  explicit ThreadParker(Wakeable& thread) : thread_(thread) {}

  // Returns once the thread has been scheduled, as a suspended fiber does.
  void block(TimePoint alarm, std::span<pollfd> polled);
  // Any thread. This is what scheduling it comes to.
  void unblock();

  void lend_to(Worker& worker);
  void take_back_from(Worker& worker);
  // A forked child that drove its parent's worker would take the parent's events.
  void forget_workers() { lent_to_ = nullptr; }
  [[nodiscard]] Worker* lent_to() const { return lent_to_; }  // The latest, or null.
  // Runs what is ready on those workers.
  void drive_once();
  // this_fiber::yield, for the thread.
  void yield();

 private:
  // The ways to block. Each takes and returns with the mutex held, and may return early.
  using Lock = std::unique_lock<std::mutex>;
  void sleep(Lock& lock, TimePoint alarm);
  void drive(Lock& lock, TimePoint alarm);
  bool poll(Lock& lock, TimePoint alarm, std::span<pollfd> polled);

  Wakeable& thread_;
  Worker* lent_to_ = nullptr;  // The first of a list.

  std::mutex mutex_;
  std::condition_variable unblocked_;
  bool scheduled_ = false;
  // How to reach it while it is blocked, if not by the condition variable.
  Worker* driving_ = nullptr;
  int eventfd_ = -1;
};

}  // namespace fiberio::detail
