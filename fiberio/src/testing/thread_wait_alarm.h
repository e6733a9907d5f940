#pragma once

// A simulation has one thread. If that waits on a std::mutex or std::condition_variable for
// something that another fiber is to do, it waits for ever, and no exception can end such a wait.
// So a second thread looks at the first now and then, and aborts the process once it has found it
// asleep on a futex for too long in all since virtual time last reached a timer or packet. So it
// catches a loop of timed waits too, even one whose yields move the clock. The abort is raised on
// the first thread, where a debugger then shows the call.
//
// Nothing else counts: not computing, a debugger's steps, or a write to a pager that has stopped.

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <future>
#include <thread>

#include <fiberio/runtime/clock.h>

namespace fiberio::detail {

// Watches the thread that makes it. It is made and destroyed outside any run.
class ThreadWaitAlarm {
 public:
  explicit ThreadWaitAlarm(Duration longest_wait);
  ThreadWaitAlarm(const ThreadWaitAlarm&) = delete;
  ThreadWaitAlarm& operator=(const ThreadWaitAlarm&) = delete;
  ~ThreadWaitAlarm();

  // A run has begun, or its clock has moved on to an event. Relaxed: the count has one writer, and
  // guards nothing.
  static void note_progress() {
    progress.store(progress.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }

 private:
  void watch(const std::future<void>& stopped) const;
  [[nodiscard]] bool sleeps_on_futex() const;

  static inline constinit thread_local std::atomic<std::uint64_t> progress = 0;

  const Duration longest_wait_;
  const pid_t process_ = getpid();
  const pthread_t watched_ = pthread_self();
  const pid_t watched_id_ = gettid();
  const std::atomic<std::uint64_t>& watched_progress_ = progress;
  const bool was_abort_blocked_;
  std::promise<void> stop_;
  std::thread thread_;
};

}  // namespace fiberio::detail
