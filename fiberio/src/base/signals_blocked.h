#pragma once

#include <pthread.h>

#include <csignal>

namespace fiberio::detail {

// Blocks every signal on the calling thread until the end of the block. A thread that is started
// meanwhile inherits that, and so never takes a signal that is meant for the program.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &former_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &former_, nullptr); }

 private:
  sigset_t former_ = {};
};

}  // namespace fiberio::detail
