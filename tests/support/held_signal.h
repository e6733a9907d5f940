#pragma once

#include <pthread.h>

#include <csignal>
#include <string>

namespace fiberio::test {

// Blocks a signal on this thread, where it stays pending until it is asked about.
class HeldSignal {
 public:
  explicit HeldSignal(int signal) {
    sigemptyset(&held_);
    sigaddset(&held_, signal);
    pthread_sigmask(SIG_BLOCK, &held_, &former_);
  }
  ~HeldSignal() { pthread_sigmask(SIG_SETMASK, &former_, nullptr); }

  [[nodiscard]] const sigset_t& set() const { return held_; }

  std::string take() {
    const timespec at_once = {};
    return sigtimedwait(&held_, nullptr, &at_once) > 0 ? "raised" : "not raised";
  }

 private:
  sigset_t held_ = {};
  sigset_t former_ = {};
};

}  // namespace fiberio::test
