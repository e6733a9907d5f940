#include "process/child.h"

#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <array>
#include <csignal>
#include <cstdint>
#include <system_error>

#include <fiberio/runtime/timeout.h>

#include "base/status.h"
#include "blocking/blocking_call.h"
#include "io/fd_operation.h"
#include "process/clone_and_exec.h"
#include "task/hooks_link.h"

namespace fiberio::detail {
namespace {

// Headers before glibc 2.36 lack P_PIDFD.
const idtype_t kWaitByPidfd = static_cast<idtype_t>(3);

// Linux 5.2 and 5.3 give a pidfd, but cannot wait by one.
bool can_wait_by(int pidfd) {
  siginfo_t info = {};
  return waitid(kWaitByPidfd, pidfd, &info, WEXITED | WNOHANG | WNOWAIT) == 0 ||
         last_error() == ECHILD;
}

// Returns how a child ended that the kernel or the program has reaped, which Linux keeps from 6.15.
std::optional<ProcessExit> exit_kept_by(int pidfd) {
  struct Info {  // This is the first version of the kernel's pidfd_info.
    std::uint64_t mask;
    std::array<std::uint32_t, 13> ids;
    std::int32_t status;
  };
  constexpr std::uint64_t kInfoExit = 1 << 3;
  constexpr unsigned long kGetInfo = _IOWR(0xFF, 11, Info);

  // The reaper takes the child a moment before it records the status, within one syscall. The
  // pidfd hangs up after both, so an answer that follows a hang-up is final.
  for (Backoff backoff;; backoff.pause()) {
    pollfd polled = {.fd = pidfd, .events = 0, .revents = 0};
    const bool is_final = !poll_now(polled).ok() || polled.revents != 0;
    Info info = {.mask = kInfoExit, .ids = {}, .status = 0};
    const IoResult asked = IoResult::from_syscall(ioctl(pidfd, kGetInfo, &info));
    if (asked.ok() && (info.mask & kInfoExit) != 0) {
      if (WIFEXITED(info.status)) return ProcessExit{.exit_code = WEXITSTATUS(info.status)};
      return ProcessExit{.exit_code = -1, .signal = WTERMSIG(info.status)};
    }
    if (is_final || (!asked.ok() && asked.error != ESRCH)) return std::nullopt;
  }
}

}  // namespace

IoResult Child::adopt(pid_t pid, UniqueFd pidfd) {
  pid_ = pid;
  if (pidfd && can_wait_by(pidfd.get())) {
    move_above_stdio(pidfd);  // If this fails, a low number is better than none.
    ended_.emplace(std::move(pidfd));
    has_pidfd_ = true;
    return {};
  }
  UniqueFd event(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!event) return IoResult::failure(last_error());
  if (const IoResult moved = move_above_stdio(event); !moved.ok()) return moved;
  ended_.emplace(std::move(event));
  const IoResult started = reap_on_thread();
  if (!started.ok()) ended_.reset();  // Nobody would ever write it.
  return started;
}

IoResult Child::signal(int number) {
  if (number < 0 || number >= NSIG) return IoResult::failure(EINVAL);
  if (stamp_.is_inherited()) return IoResult::failure(ECHILD);
  const std::lock_guard guard(mutex_);
  if (try_reap_locked()) return {};
  IoResult sent = IoResult::failure(ENOSYS);
  if (has_pidfd_) {
    sent = IoResult::from_syscall(syscall(SYS_pidfd_send_signal, ended_fd(), number, nullptr, 0));
  }
  // Valgrind and some sandboxes give a pidfd, and yet refuse to signal by it.
  if (!sent.ok() && sent.error != ESRCH) sent = IoResult::from_syscall(kill(pid_, number));
  return sent.error == ESRCH ? IoResult() : sent;
}

absl::StatusOr<ProcessExit> Child::wait() {
  const auto what = [this] { return "wait for " + name_; };
  if (stamp_.is_inherited()) return errno_status(ECHILD, what);
  if (const IoResult waited = park_until_reaped(); !waited.ok()) return to_status(waited, what);
  if (exit_) return *exit_;
  return with_message(errno_status(ECHILD, what),
                      what() +
                          ": it has ended, but its status is lost, since this program ignores "
                          "SIGCHLD or reaps every child");
}

void Child::kill_and_reap() noexcept {
  if (pid_ < 0 || stamp_.is_inherited() || try_reap()) return;
  if (!signal(SIGKILL).ok()) {
    // The child has changed its user, as sudo does, and may run for ever.
    if (has_thread_ || reap_on_thread().ok()) return;
  }
  const Shield shield;
  if (!ended_ || !park_until_reaped().ok()) block_until_reaped();
}

bool Child::try_reap() {
  const std::lock_guard guard(mutex_);
  return try_reap_locked();
}

bool Child::try_reap_locked() {
  if (is_reaped_) return true;
  siginfo_t info = {};
  if (!call_waitid(info, WEXITED | WNOHANG).ok()) {
    if (has_pidfd_) exit_ = exit_kept_by(ended_fd());
  } else if (info.si_code == CLD_EXITED) {
    exit_ = ProcessExit{.exit_code = info.si_status};
  } else if (info.si_code == CLD_KILLED || info.si_code == CLD_DUMPED) {
    exit_ = ProcessExit{.exit_code = -1, .signal = info.si_status};
  } else {
    return false;  // It is running, or has asked to be traced and stopped.
  }
  is_reaped_ = true;
  return true;
}

IoResult Child::call_waitid(siginfo_t& info, int options) const {
  const HooksOff off;
  for (;;) {
    const IoResult result =
        IoResult::from_syscall(has_pidfd_ ? waitid(kWaitByPidfd, ended_fd(), &info, options)
                                          : waitid(P_PID, pid_, &info, options));
    if (result.error != EINTR) return result;
  }
}

// A readable pidfd is not enough: a debugger that traces the child hears of its end first, and
// there is another event when it lets go.
IoResult Child::park_until_reaped() {
  FdOperation operation(Waiter::current(), ended_->ref(), Direction::read);
  operation.wait().is_consumer = false;
  const IoResult started = operation.cancellation_point();
  if (!started.ok()) return started;
  return operation.retry([this] { return try_reap() ? IoResult() : kWouldBlock; });
}

void Child::block_until_reaped() {
  for (siginfo_t info; !try_reap();) call_waitid(info, WEXITED | WNOWAIT);
}

IoResult Child::reap_on_thread() noexcept try {
  const BlockingThread left_behind("fiberio-child", [child = shared_from_this()] {
    child->block_until_reaped();
    if (!child->has_pidfd_ && child->ended_) eventfd_write(child->ended_fd(), 1);
  });
  has_thread_ = true;
  return {};
} catch (const std::system_error& error) {
  return IoResult::failure(error.code().value());
} catch (const std::bad_alloc&) {
  return IoResult::failure(ENOMEM);
}

}  // namespace fiberio::detail
