#include "hooks/fd/multiplex.h"

#include <sys/signalfd.h>

#include <optional>

#include <absl/container/fixed_array.h>

#include "hooks/fd/lifetime.h"
#include "hooks/fd/wait.h"
#include "io/fd_state.h"

namespace fiberio::detail::hooks {
namespace {

// The thread's mask is every fiber's, so the call's own applies only during each look. This becomes
// readable when a look would let a signal in. It is -1 if the mask unblocks none.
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

void add_entry(Wait& wait, FdRef ref, int events) {
  constexpr int kWriting = POLLOUT | POLLWRNORM | POLLWRBAND;
  if (ref.context == nullptr) return;
  if ((events & kWriting) != 0) wait.add(ref, Direction::write);
  // Either direction hears of a hang-up or an error.
  if ((events & ~kWriting) != 0 || events == 0) wait.add(ref, Direction::read);
  if ((events & POLLPRI) != 0) wait.want_edges();
}

IoResult look_under_uses(std::span<pollfd> entries, std::span<const FdRef> refs,
                         absl::FunctionRef<int()> look) {
  absl::FixedArray<std::optional<FdUse>, 8> uses(entries.size());
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (entries[i].fd >= 0 && !uses[i].emplace(refs[i])) entries[i].fd = kNeverOpen;
  }
  return IoResult::from_syscall(look());
}

}  // namespace

IoResult wait_for_any(FiberState& fiber, std::span<pollfd> entries, TimePoint end,
                      const sigset_t* mask, absl::FunctionRef<int()> look) {
  const TemporaryFd signals(watch_unblocked_signals(mask));
  Wait wait(fiber);
  add_entry(wait, FdState::borrow(signals.get()), POLLIN);
  absl::InlinedVector<FdRef, 8> refs;
  for (const pollfd& entry : entries) {
    add_entry(wait, refs.emplace_back(FdState::borrow(entry.fd)), entry.events);
  }
  for (IoResult woken;;) {
    wait.note_edges();
    const IoResult found = look_under_uses(entries, refs, look);
    if (has_answer(found, mask)) return found;
    if (!found.ok()) continue;
    if (woken.outcome == Outcome::elapsed) return {};
    woken = wait.park(end);
    if (error_of(woken) != 0) return woken;
  }
}

}  // namespace fiberio::detail::hooks
