#include "base/signal_handler.h"

namespace fiberio::detail {

bool SignalHandler::install(int signal, Function function, int flags, int inherited_flags) {
  if (users_++ > 0) {
    if (later_ == LaterHandler::overwritten) reinstall();
    return false;
  }
  struct sigaction present = {};
  sigaction(signal, nullptr, &present);
  if (later_ == LaterHandler::kept && is_buried_ && present.sa_handler != SIG_DFL) return true;
  // The program may have saved this handler and put it back since, and it must not call itself.
  if (present.sa_sigaction != function) former_ = present;
  signal_.store(signal, std::memory_order_release);
  action_.sa_sigaction = function;
  action_.sa_flags = SA_SIGINFO | SA_ONSTACK | flags | (former_.sa_flags & inherited_flags);
  reinstall();
  return true;
}

bool SignalHandler::uninstall() {
  if (--users_ > 0) return false;
  const bool spares_later = later_ != LaterHandler::overwritten;
  struct sigaction present = {};
  sigaction(signal_, nullptr, &present);
  if (!spares_later || is_this(present)) {
    sigaction(signal_, &former_, &present);
    // Another thread has installed its own between those two calls.
    if (spares_later && !is_this(present)) sigaction(signal_, &present, nullptr);
  }
  is_buried_ = spares_later && !is_this(present);
  return true;
}

void SignalHandler::raise_with_former() const {
  sigaction(signal_, &former_, nullptr);
  std::raise(signal_);
}

void call_handler(const struct sigaction& action, int signal, siginfo_t* info, void* context) {
  if ((action.sa_flags & SA_SIGINFO) != 0) {
    action.sa_sigaction(signal, info, context);
  } else {
    action.sa_handler(signal);
  }
}

}  // namespace fiberio::detail
