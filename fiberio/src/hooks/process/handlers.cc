// A signal handler may have interrupted anything, the scheduler included, so its calls must not
// switch. The kernel cannot say whether one is running. So it is given a trampoline that marks the
// thread, and the program is shown its own handler wherever the kernel reports the trampoline.

#include <array>
#include <utility>

#include <absl/cleanup/cleanup.h>

#include "base/signal_handler.h"
#include "hooks/caller.h"
#include "hooks/real.h"

namespace fiberio::detail::hooks {
namespace {

template <class... Rest>
class Trampoline {
 public:
  using Handler = void (*)(int, Rest...);

  static void enter(int signal, Rest... rest) {
    const absl::Cleanup leave = [outer = std::exchange(this_thread.in_signal_handler, true)] {
      this_thread.in_signal_handler = outer;
    };
    handlers[signal].load()(signal, rest...);
  }

  // Written before the kernel is told, and never cleared, so a signal under way always finds one.
  static inline constinit std::array<std::atomic<Handler>, NSIG> handlers = {};
};

using Plain = Trampoline<>;
using WithInfo = Trampoline<siginfo_t*, void*>;

// One change of a signal's action. wrap puts a trampoline in place of the new handler, and unwrap
// turns the trampoline that the kernel reports back into the handler that it stood for.
class ActionChange {
 public:
  explicit ActionChange(int signal) : signal_(signal) {}

  static bool is_catchable(int signal) {
    return signal > 0 && signal < NSIG && signal != SIGKILL && signal != SIGSTOP;
  }

  void wrap(struct sigaction& action) {
    if (!has_handler(action) || action.sa_handler == SIG_ERR) return;
    // A raw syscall can have shown the program a trampoline.
    if (action.sa_handler == Plain::enter || action.sa_sigaction == WithInfo::enter) return;
    if ((action.sa_flags & SA_SIGINFO) != 0) {
      with_info_ = WithInfo::handlers[signal_].exchange(action.sa_sigaction);
      action.sa_sigaction = WithInfo::enter;
    } else {
      plain_ = Plain::handlers[signal_].exchange(action.sa_handler);
      action.sa_handler = Plain::enter;
    }
  }

  void unwrap(struct sigaction& former) const {
    if (former.sa_handler == Plain::enter) former.sa_handler = plain_;
    if (former.sa_sigaction == WithInfo::enter) former.sa_sigaction = with_info_;
  }

 private:
  const int signal_;
  Plain::Handler plain_ = Plain::handlers[signal_].load();
  WithInfo::Handler with_info_ = WithInfo::handlers[signal_].load();
};

sighandler_t set_handler(Real<sighandler_t(int, sighandler_t)>& set, int signal,
                         sighandler_t handler) {
  if (!ActionChange::is_catchable(signal)) return set(signal, handler);
  ActionChange change(signal);
  struct sigaction action = {};
  action.sa_handler = handler;
  change.wrap(action);
  action.sa_handler = set(signal, action.sa_handler);
  change.unwrap(action);
  return action.sa_handler;
}

}  // namespace

FIBERIO_HOOK(int, sigaction, int signal, const struct sigaction* action, struct sigaction* former) {
  if (!ActionChange::is_catchable(signal)) return real::sigaction(signal, action, former);
  ActionChange change(signal);
  struct sigaction wrapped = {};
  if (action != nullptr) {
    wrapped = *action;
    change.wrap(wrapped);
    action = &wrapped;
  }
  const int result = real::sigaction(signal, action, former);
  if (result == 0 && former != nullptr) change.unwrap(*former);
  return result;
}

FIBERIO_HOOK(sighandler_t, signal, int signal, sighandler_t handler) {
  return set_handler(real::signal, signal, handler);
}

FIBERIO_HOOK(sighandler_t, sysv_signal, int signal, sighandler_t handler) {
  return set_handler(real::sysv_signal, signal, handler);
}

// A program compiled as strict ISO C calls signal by this name.
FIBERIO_EXPORT(sighandler_t, __sysv_signal, int signal, sighandler_t handler) {
  return set_handler(real::sysv_signal, signal, handler);
}

// A jump's target is opaque, so one that is made in a handler is taken to leave it.
#define FIBERIO_HOOK_JUMP(name)                         \
  FIBERIO_HOOK(void, name, jmp_buf target, int value) { \
    this_thread.in_signal_handler = false;              \
    real::name(target, value);                          \
  }

FIBERIO_HOOK_JUMP(longjmp)
FIBERIO_HOOK_JUMP(_longjmp)
FIBERIO_HOOK_JUMP(siglongjmp)
FIBERIO_HOOK_JUMP(__longjmp_chk)

}  // namespace fiberio::detail::hooks
