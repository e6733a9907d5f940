#pragma once

#include <pthread.h>

#include <csignal>
#include <cstddef>

#include <fiberio/reactor/detail/io_result.h>

namespace fiberio::detail {

// Calls write(), which offers `size` bytes by a syscall that has no MSG_NOSIGNAL. The signal goes
// to the writing thread, so it can be blocked there and then taken back, unless the program had
// blocked it itself.
template <class Write>
IoResult without_sigpipe(std::size_t size, Write write) {
  sigset_t pipe_signal;
  sigset_t former;
  sigemptyset(&pipe_signal);
  sigaddset(&pipe_signal, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &pipe_signal, &former);
  const IoResult result = IoResult::from_syscall(write());
  if (sigismember(&former, SIGPIPE) == 1) return result;

  // A write that was cut short may have raised the signal too.
  const timespec no_wait = {};
  if (result.ok() ? result.value < size : result.error == EPIPE) {
    sigtimedwait(&pipe_signal, nullptr, &no_wait);
  }
  pthread_sigmask(SIG_SETMASK, &former, nullptr);
  return result;
}

}  // namespace fiberio::detail
