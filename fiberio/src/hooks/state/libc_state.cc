// What libc keeps for each thread, and libraries change for the length of a call of their own.

#include <clocale>

#include <fiberio/hooks.h>

#include "hooks/real.h"

namespace fiberio::detail::hooks {
namespace {

// A library blocks SIGPIPE around a write, and then puts back the mask that it found. If another
// fiber is in the middle of such a write, that would leave it open to the signal, which ends the
// process. So a fiber that began a wait with SIGPIPE blocked has it blocked afterwards. No signal
// is ever unblocked for a fiber, since others may rely on its staying pending.
//
// This is what the program last asked for on the thread. It saves two syscalls in every wait.
[[gnu::tls_model("initial-exec")]] constinit thread_local bool sigpipe_is_blocked = false;

int change_mask(Real<int(int, const sigset_t*, sigset_t*)>& change, int how,
                const sigset_t* signals, sigset_t* former) {
  const bool has_sigpipe = signals != nullptr && sigismember(signals, SIGPIPE) == 1;
  const int result = change(how, signals, former);
  if (result == 0 && signals != nullptr && (has_sigpipe || how == SIG_SETMASK)) {
    sigpipe_is_blocked = has_sigpipe && how != SIG_UNBLOCK;
  }
  return result;
}

void block_sigpipe_again(bool was_blocked) {
  if (!was_blocked || sigpipe_is_blocked) return;
  sigset_t sigpipe;
  sigemptyset(&sigpipe);
  sigaddset(&sigpipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &sigpipe, nullptr);
}

// It fits inside a RestoreThreadState, so a wait allocates nothing.
struct LibcState {
  locale_t locale;
  bool had_sigpipe_blocked;
};

[[gnu::constructor(101)]] void preserve_libc_state() {
  add_thread_state([] {
    const LibcState state = {uselocale(LC_GLOBAL_LOCALE), sigpipe_is_blocked};
    return RestoreThreadState([state] {
      uselocale(state.locale);
      block_sigpipe_again(state.had_sigpipe_blocked);
    });
  });
}

}  // namespace

FIBERIO_HOOK(int, pthread_sigmask, int how, const sigset_t* signals, sigset_t* former) {
  return change_mask(real::pthread_sigmask, how, signals, former);
}

FIBERIO_HOOK(int, sigprocmask, int how, const sigset_t* signals, sigset_t* former) {
  return change_mask(real::sigprocmask, how, signals, former);
}

}  // namespace fiberio::detail::hooks
