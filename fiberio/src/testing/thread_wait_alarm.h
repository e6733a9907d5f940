#pragma once

// A simulation has one thread. If that waits on a std::mutex or std::condition_variable for
// something that another fiber is to do, it waits for ever, and no exception can end such a wait.
// So a second thread watches, and aborts the process once the first has slept on a futex for too
// long. The abort is raised on the first thread, where a debugger then shows the call.
//
// Nothing else counts: not computing, a debugger's steps, or a write to a pager that has stopped.

#include <pthread.h>
#include <unistd.h>

#include <chrono>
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

 private:
  void watch(const std::future<void>& stopped) const;
  [[nodiscard]] std::chrono::nanoseconds cpu_time() const;
  [[nodiscard]] bool sleeps_on_futex() const;

  const Duration longest_wait_;
  const pthread_t watched_ = pthread_self();
  const pid_t watched_id_ = gettid();
  std::promise<void> stop_;
  std::thread thread_;
};

}  // namespace fiberio::detail
