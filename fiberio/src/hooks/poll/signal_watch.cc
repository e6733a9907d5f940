#include "hooks/poll/signal_watch.h"

#include <sys/signalfd.h>

#include <cerrno>
#include <cstring>
#include <system_error>

namespace fiberio::detail::hooks {
namespace {

sigset_t all_but_the_pending() {
  sigset_t pending;
  sigpending(&pending);
  sigset_t rest = {};
  for (int signal = 1; signal < NSIG; ++signal) {
    if (sigismember(&pending, signal) == 0) sigaddset(&rest, signal);
  }
  return rest;
}

}  // namespace

int watch_unblocked_signals(const sigset_t* mask) {
  if (mask == nullptr) return -1;
  sigset_t signals;
  pthread_sigmask(SIG_BLOCK, nullptr, &signals);
  bool any = false;
  for (int signal = 1; signal < NSIG; ++signal) {
    if (sigismember(mask, signal) == 1) sigdelset(&signals, signal);
    any |= sigismember(&signals, signal) == 1;
  }
  return any ? signalfd(-1, &signals, SFD_CLOEXEC) : -1;
}

NewSignals::NewSignals()
    : watched_(all_but_the_pending()), fd_(signalfd(-1, &watched_, SFD_CLOEXEC)) {
  if (fd() < 0) throw std::system_error(errno, std::generic_category(), "signalfd");
}

// A new mask gives an edge to every signalfd that is readable, so it is given only after a change.
void NewSignals::restore_events() {
  const sigset_t rest = all_but_the_pending();
  if (std::memcmp(&rest, &watched_, sizeof rest) == 0) return;
  watched_ = rest;
  signalfd(fd(), &watched_, 0);
}

}  // namespace fiberio::detail::hooks
