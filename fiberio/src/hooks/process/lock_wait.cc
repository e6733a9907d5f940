// No event announces that a file lock is free, and the kernel finds deadlocks only among calls that
// block. So a thread makes the blocking call. It shares the descriptor table, which is what owns a
// POSIX lock, and so the lock is the process's as usual.
//
// The thread uses the program's own number, since to close a duplicate would drop every POSIX lock
// that the process has on the file. It holds an FdUse, so the number cannot go to another file
// before the kernel has looked it up. A closer spins until that use ends, perhaps on the worker
// that the fiber needs, and so has to stop the thread by itself. For this the wait is listed among
// the descriptor's waiters, with a wakeup that runs in the closer.
//
// Three parties can end a wait, and the WaitWord lets exactly one of them claim it:
//
//   the thread   has the kernel's answer, and sets `ended_`.
//   a closer     stops the thread, and then sets `ended_`. Whatever else wakes the descriptor's
//                waiters does the same, and the fiber starts again.
//   the fiber    has been interrupted. If it loses the claim, it waits for `ended_` after all.
//
// The fiber then stops the thread, unless a closer has. Joining it publishes `answer_`, and
// `ended_` passes that on from a closer.

#include "hooks/process/lock_wait.h"

#include <pthread.h>

#include <optional>

#include <absl/cleanup/cleanup.h>

#include <fiberio/reactor/detail/fd_wait.h>
#include <fiberio/runtime/timeout.h>
#include <fiberio/sync/event.h>

#include "hooks/call.h"
#include "hooks/waiting_thread.h"
#include "io/fd_state.h"

namespace fiberio::detail::hooks {
namespace {

class LockWait : Wakeable {
 public:
  // Starts the thread. Throws as WaitingThread does.
  LockWait(FdRef ref, absl::FunctionRef<int()> attempt, absl::FunctionRef<int()> block)
      : Wakeable([](Wakeable& self) { static_cast<LockWait&>(self).end_for_closer(); }),
        node_(ref, Direction::read) {
    node_.runnable = this;
    wait_word().open(0);
    thread_.emplace([this, attempt, block] {
      take_lock(attempt, block);
      if (wait_word().claim()) ended_.set();
    });
  }

  // Returns the call's result, or nothing if the wait must start again.
  std::optional<IoResult> wait() {
    const Outcome outcome = join_waiters() ? interruption_in(ended_.wait()) : Outcome::ok;
    if (!wait_word().claim()) {
      const Shield shield;
      ended_.wait().IgnoreError();
    }
    node_.leave();
    thread_.reset();
    if (answer_ || outcome == Outcome::ok) return answer_;
    return IoResult::of(outcome);
  }

 private:
  void take_lock(absl::FunctionRef<int()> attempt, absl::FunctionRef<int()> block) {
    const FdUse use(node_.ref);
    if (!use) {
      pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
      answer_ = kNotOpen;
      return;
    }
    // A cancellation may come just after the lock has been granted. To ask again for a lock that is
    // held succeeds, so a last attempt makes sure that a lock is never held unreported.
    const absl::Cleanup settle = [&] {
      pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
      if (!answer_ && attempt() == 0) answer_ = IoResult();
    };
    answer_ = IoResult::from_syscall(block());
  }

  // Returns false if the descriptor has been closed already.
  bool join_waiters() {
    node_.note_edges();
    const SpinGuard guard(node_.ref.context->lock());
    if (!node_.prepare(nullptr).would_block()) return false;
    node_.join();
    return true;
  }

  void end_for_closer() {
    thread_.reset();
    ended_.set();
  }

  FdWait node_;
  Event ended_;
  std::optional<IoResult> answer_;
  std::optional<WaitingThread> thread_;
};

}  // namespace

IoResult wait_for_lock(int fd, absl::FunctionRef<int()> attempt, absl::FunctionRef<int()> block) {
  const Tie tie;
  try {
    for (const FdRef ref = FdState::borrow(fd); ref.is_open();) {
      if (const std::optional<IoResult> result = LockWait(ref, attempt, block).wait()) {
        return *result;
      }
    }
    return kNotOpen;
  } catch (const std::exception&) {
    return IoResult::failure(ENOLCK);
  }
}

}  // namespace fiberio::detail::hooks
