#pragma once

// What the tests of file locks and of waits for children share.

#include <pthread.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "fiberio/hooks/scenario.h"

namespace fiberio::test {

// A forked child, which calls `first`, is held until it is released, and then exits with what
// `last` returns. Both may make only calls that are safe after a fork.
class HeldChild {
 public:
  explicit HeldChild(const std::function<int()>& last, const std::function<void()>& first = {},
                     pid_t (*start)() = fork)
      : pid_(start()) {
    if (pid_ == 0) {
      gate_.in.close();
      if (first) first();
      char byte = 0;
      const bool is_released =
          write(gate_.out.get(), "x", 1) == 1 && read(gate_.out.get(), &byte, 1) == 1;
      // ThreadSanitizer's _exit would sleep for a second.
      syscall(SYS_exit_group, is_released ? last() : 99);
    }
    gate_.out.close();
    EXPECT_EQ(gate_.take(), "x");
  }
  explicit HeldChild(int code) : HeldChild([code] { return code; }) {}

  [[nodiscard]] pid_t pid() const { return pid_; }
  void release() const { EXPECT_EQ(write(gate_.in.get(), "x", 1), 1); }

 private:
  Link gate_ = Link::local(SOCK_STREAM | SOCK_CLOEXEC);
  const pid_t pid_;
};

// Until the end of the block no thread can start, since none can have its stack.
class NoNewThreads {
 public:
  NoNewThreads() {
    pthread_getattr_default_np(&former_);
    pthread_attr_t impossible;
    pthread_attr_init(&impossible);
    pthread_attr_setstacksize(&impossible, std::size_t{1} << 60);
    EXPECT_EQ(pthread_setattr_default_np(&impossible), 0);
    pthread_attr_destroy(&impossible);
  }
  NoNewThreads(const NoNewThreads&) = delete;
  NoNewThreads& operator=(const NoNewThreads&) = delete;
  ~NoNewThreads() {
    pthread_setattr_default_np(&former_);
    pthread_attr_destroy(&former_);
  }

 private:
  pthread_attr_t former_ = {};
};

// Whether another fiber of the only worker gets to run during the calls.
inline bool switches_fibers(const std::function<void()>& calls) {
  bool has_run = false;
  Fiber<> other = spawn([&] { has_run = true; });
  calls();
  const bool answer = has_run;
  other.join();
  return answer;
}

}  // namespace fiberio::test
