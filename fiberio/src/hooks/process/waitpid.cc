// waitpid and its kin. The fiber makes the program's own call with WNOHANG, and between attempts a
// thread waits with WNOWAIT for the same children. Only the fiber takes a status, so none is lost
// when the thread is cancelled.
//
// To poll a pidfd would save the thread, but it reports only an exit. Every wait also reports the
// stops of a traced child, and a child may ask to be traced at any time.

#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <fiberio/reactor/detail/unique_fd.h>
#include <fiberio/runtime/timeout.h>

#include "hooks/call.h"
#include "hooks/fd/lifetime.h"
#include "hooks/real.h"
#include "hooks/waiting_thread.h"

namespace fiberio::detail::hooks {

FIBERIO_REAL(waitid, int(idtype_t, id_t, siginfo_t*, int))
FIBERIO_REAL(wait4, pid_t(pid_t, int*, int, rusage*))

namespace {

// Headers before glibc 2.36 lack P_PIDFD.
const idtype_t kByPidfd = static_cast<idtype_t>(3);

// The children that a call waits for, and the changes in them, in waitid's terms.
struct Awaited {
  idtype_t type;
  id_t id;
  int options;
};

// Makes the program's call with these options added, and gives 0 if it has found nothing.
using Reap = absl::FunctionRef<int(int more_options)>;

// Returns nothing if no other thread can do the waiting.
std::optional<IoResult> reap_when_ready(Awaited awaited, Reap reap) {
  // The waiting thread has no children of its own, so it has to watch those of every thread.
  const int options = (awaited.options & ~__WNOTHREAD) | WNOWAIT;
  const bool watches_strangers =
      (awaited.options & __WNOTHREAD) != 0 && (awaited.type == P_ALL || awaited.type == P_PGID);
  for (;;) {
    // Linux before 5.4 does not take 0 for the caller's group.
    const id_t id = awaited.type == P_PGID && awaited.id == 0 ? getpgrp() : awaited.id;
    IoResult seen;
    const std::optional<IoResult> waited = wait_on_thread([&] {
      siginfo_t info;
      seen = IoResult::from_syscall(real::waitid(awaited.type, id, &info, options));
    });
    if (!waited || error_of(*waited) != 0) return waited;
    const IoResult result = IoResult::from_syscall(reap(WNOHANG));
    if (!result.ok() || result.value != 0) return result;
    // Usually another waiter has been quicker. But a stranger, or a refusal of waitid itself, would
    // end every later wait at once too.
    if (watches_strangers || (!seen.ok() && seen.error != ECHILD)) return std::nullopt;
  }
}

// Whether a signal or an exit is already ending the process. process_mrelease frees such a
// process's memory a little sooner, and refuses any other.
bool is_dying(id_t process) {
  constexpr long kProcessMrelease = 448;  // Headers before Linux 5.15 lack it.
  const UniqueFd pidfd(static_cast<int>(syscall(SYS_pidfd_open, process, 0)));
  if (!pidfd) return false;
  const IoResult released = IoResult::from_syscall(syscall(kProcessMrelease, pidfd.get(), 0));
  return released.ok() || released.error == ESRCH || released.error == EAGAIN;
}

int reap_on(FiberState& fiber, const char* hook, Awaited awaited, Reap reap) {
  const Call call(fiber);
  std::optional<IoResult> result = IoResult::from_syscall(reap(WNOHANG));
  if (result->ok() && result->value == 0) result = reap_when_ready(awaited, reap);
  // An interrupted library kills its child and reaps it. That wait is short, and must not fail.
  if (result && is_interruption(result->outcome) && awaited.type == P_PID && is_dying(awaited.id)) {
    const Shield shield;
    result = reap_when_ready(awaited, reap);
  }
  if (!result) block_worker(hook, [&] { result = IoResult::from_syscall(reap(0)); });
  return static_cast<int>(call.finish(*result));
}

Awaited awaited_by_wait4(pid_t pid, int options) {
  options |= WEXITED;
  if (pid == -1) return {.type = P_ALL, .id = 0, .options = options};
  const auto id = static_cast<id_t>(pid);
  return {.type = pid > 0 ? P_PID : P_PGID, .id = pid > 0 ? id : -id, .options = options};
}

// Each of wait, waitpid and wait3 is a case of wait4. `plain` is the call that the program made.
template <class Plain>
pid_t wait4_with(Plain plain, pid_t pid, int* status, int options, rusage* usage,
                 IsCancellationPoint point, const char* hook = __builtin_FUNCTION()) {
  if ((options & WNOHANG) != 0) return plain();
  const HookedFiber fiber(point, hook);
  if (!fiber) return plain();
  return reap_on(*fiber, hook, awaited_by_wait4(pid, options),
                 [=](int more) { return real::wait4(pid, status, options | more, usage); });
}

int waitid_on(FiberState& fiber, Awaited awaited, siginfo_t* info) {
  siginfo_t unwanted;
  if (info == nullptr) info = &unwanted;
  const auto reap = [&](int more) {
    const int result = real::waitid(awaited.type, awaited.id, info, awaited.options | more);
    return result == 0 ? info->si_signo : result;
  };
  return reap_on(fiber, "hook_waitid", awaited, reap) < 0 ? -1 : 0;
}

}  // namespace

FIBERIO_HOOK(pid_t, wait, int* status) {
  return wait4_with([=] { return real::wait(status); }, -1, status, 0, nullptr,
                    IsCancellationPoint::yes);
}

FIBERIO_HOOK(pid_t, waitpid, pid_t pid, int* status, int options) {
  return wait4_with([=] { return real::waitpid(pid, status, options); }, pid, status, options,
                    nullptr, IsCancellationPoint::yes);
}

FIBERIO_HOOK(pid_t, wait3, int* status, int options, rusage* usage) {
  return wait4_with([=] { return real::wait3(status, options, usage); }, -1, status, options, usage,
                    IsCancellationPoint::no);
}

FIBERIO_EXPORT(pid_t, wait4, pid_t pid, int* status, int options, rusage* usage) {
  return wait4_with([=] { return real::wait4(pid, status, options, usage); }, pid, status, options,
                    usage, IsCancellationPoint::no);
}

FIBERIO_EXPORT(int, waitid, idtype_t type, id_t id, siginfo_t* info, int options) {
  const auto plain = [=] { return real::waitid(type, id, info, options); };
  if ((options & WNOHANG) != 0) return plain();
  const HookedFiber fiber;
  if (!fiber) return plain();
  if (type != kByPidfd) return waitid_on(*fiber, {type, id, options}, info);

  // With a pidfd that is non-blocking or not open, the call does not wait. Otherwise it goes on
  // through a close, as the kernel's does, by means of a copy.
  const int pidfd = static_cast<int>(id);
  if ((fcntl(pidfd, F_GETFL) & O_NONBLOCK) != 0) return plain();
  const TemporaryFd copy(fcntl(pidfd, F_DUPFD_CLOEXEC, 0));
  if (copy.get() >= 0)
    return waitid_on(*fiber, {type, static_cast<id_t>(copy.get()), options}, info);
  int result = -1;
  block_worker(__func__, [&] { result = plain(); });
  return result;
}

}  // namespace fiberio::detail::hooks
