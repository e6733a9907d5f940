// The child borrows the parent's memory until its execve, as posix_spawn's does, so starting one
// costs the same however large the parent is. posix_spawn itself will not do, for three reasons:
//
//   - It gives no pidfd. If the program ignores SIGCHLD or reaps in a handler, the child may be
//     gone, with its status, and its number reused, before pidfd_open could be called.
//   - It does not say whether an ENOENT is the program's or the directory's.
//   - Under qemu-user and Valgrind, which copy the memory instead, it reports no failure at all.
//
// The calling thread is suspended while the child uses its memory, errno included, but the other
// threads run on. So the child takes no lock, makes only raw syscalls, which no hook or sanitizer
// intercepts, and has every signal blocked until it has dropped the parent's handlers.

#include "process/clone_and_exec.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdint>

#include <fiberio/io/detail/io_buffer.h>

#include "io/pipe_ends.h"

// This is glibc's other name for clone. TSan takes every call of the usual one for a fork, and
// would reset its own state in memory that the parent still uses.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" int __clone(int (*function)(void*), void* stack, int flags, void* argument, ...);

// This marks what runs in the child, on a stack and in a thread that no sanitizer knows of. Such a
// function must call no inline function of a library, since that may be instrumented.
#ifdef __clang__
#define FIBERIO_IN_CHILD [[clang::disable_sanitizer_instrumentation]]
#else
#define FIBERIO_IN_CHILD [[gnu::no_sanitize("address", "thread")]]
#endif

namespace fiberio::detail {
namespace {

using KernelSignalSet = std::uint64_t;

// On each architecture the kernel's struct starts with the handler, and is no larger than this.
struct KernelSignalAction {
  void (*handler)(int);
  std::uint64_t flags;
  void (*restorer)();
  KernelSignalSet mask;
};

struct ChildPlan {
  const char* const* paths;
  const char* const* arguments;
  const char* const* variables;
  const char* directory;
  const int* stdio;
  int report;  // The pipe that takes a StartFailure.
  // The child sets this, so the parent sees it only if the two have really shared their memory.
  bool has_run = false;
};

// An ignored signal stays ignored, as nohup relies on. The two exceptions are ignored by servers
// for their own sake, and would break pipelines and waits in the child.
FIBERIO_IN_CHILD void reset_signals() {
  static constexpr KernelSignalAction kDefault = {};
  static constexpr KernelSignalSet kNone = 0;
  for (int signal = 1; signal < NSIG; ++signal) {
    KernelSignalAction action;  // NOLINT(*-member-init): clearing it could call memset.
    action.handler = SIG_DFL;
    syscall(SYS_rt_sigaction, signal, nullptr, &action, sizeof kNone);
    const bool stays_ignored = action.handler == SIG_IGN && signal != SIGPIPE && signal != SIGCHLD;
    if (action.handler == SIG_DFL || stays_ignored) continue;
    syscall(SYS_rt_sigaction, signal, &kDefault, nullptr, sizeof kNone);
  }
  syscall(SYS_rt_sigprocmask, SIG_SETMASK, &kNone, nullptr, sizeof kNone);
}

// Returns the errno of the failure. Unlike execvp, it gives no file to a shell.
FIBERIO_IN_CHILD int execute_first_found(const ChildPlan& plan) {
  int error = ENOENT;
  const bool is_search = plan.paths[0] != nullptr && plan.paths[1] != nullptr;
  for (const char* const* path = plan.paths; *path != nullptr; ++path) {
    syscall(SYS_execve, *path, plan.arguments, plan.variables);
    if (errno == EACCES) {
      // A folder in PATH that cannot be searched says nothing about the program.
      if (!is_search || syscall(SYS_faccessat, AT_FDCWD, *path, F_OK) == 0) error = EACCES;
    } else if (errno != ENOENT && errno != ENOTDIR && (!is_search || errno != ESTALE)) {
      return errno;
    }
  }
  return error;
}

// Returns the child's exit code.
FIBERIO_IN_CHILD int report_failure(const ChildPlan& plan, StartFailure::Step step, int error) {
  const StartFailure failure = {.step = step, .error = error};
  syscall(SYS_write, plan.report, &failure, sizeof failure);
  return 127;
}

FIBERIO_IN_CHILD int run_in_child(void* argument) {
  using Step = StartFailure::Step;
  ChildPlan& plan = *static_cast<ChildPlan*>(argument);
  plan.has_run = true;
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (plan.stdio[fd] >= 0 && syscall(SYS_dup3, plan.stdio[fd], fd, 0) < 0) {
      return report_failure(plan, Step::prepare, errno);
    }
  }
  // execve lets the parent go on before it closes anything, so close-on-exec alone would leave the
  // child holding the parent's sockets for a while. Before Linux 5.9 that flag has to do.
  constexpr long kCloseRange = 436;  // Older headers lack it.
  syscall(kCloseRange, STDERR_FILENO + 1, plan.report - 1, 0);
  syscall(kCloseRange, plan.report + 1, ~0U, 0);
  if (plan.directory != nullptr && syscall(SYS_chdir, plan.directory) != 0) {
    return report_failure(plan, Step::enter_directory, errno);
  }
  reset_signals();
  return report_failure(plan, Step::execute, execute_first_found(plan));
}

// It is not inlined, so that it takes errno's address on the thread where it runs.
[[gnu::noinline]] Cloned clone_with_signals_blocked(ChildPlan& plan, char* stack_top) {
  // Using errno and syscall here first also spares the child the dynamic linker's lazy binding.
  errno = 0;
  const KernelSignalSet all = ~KernelSignalSet{0};
  KernelSignalSet former = 0;
  syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, &former, sizeof all);

  constexpr int kFlags = CLONE_VM | CLONE_VFORK | SIGCHLD;
  int pidfd = -1;  // Linux before 5.2 ignores the flag, and qemu-user may refuse it.
  pid_t pid = __clone(run_in_child, stack_top, kFlags | CLONE_PIDFD, &plan, &pidfd, 0L, 0L);
  if (pid < 0 && errno == EINVAL) pid = __clone(run_in_child, stack_top, kFlags, &plan, 0L, 0L, 0L);
  const int error = pid < 0 ? errno : 0;

  syscall(SYS_rt_sigprocmask, SIG_SETMASK, &former, nullptr, sizeof all);
  return {.pid = pid, .pidfd = UniqueFd(pid < 0 ? -1 : pidfd), .failure = {.error = error}};
}

// If the child is known to be past its execve, this does not wait for the end of the pipe, which a
// process that another thread has forked may be holding open.
StartFailure read_report(int reader, bool is_past_execve) {
  pollfd polled = {.fd = reader, .events = POLLIN, .revents = 0};
  IoResult ready;
  do {
    ready = IoResult::from_syscall(libc.poll(&polled, 1, is_past_execve ? 0 : -1));
  } while (ready.error == EINTR);
  StartFailure failure = {.error = ready.error};
  if ((polled.revents & POLLIN) != 0) libc.read(reader, &failure, sizeof failure);
  return failure;
}

}  // namespace

Cloned clone_and_exec(const Command& command, const std::array<int, 3>& stdio) {
  constexpr std::size_t kChildStackBytes = std::size_t{32} * 1024;
  const IoBuffer stack(kChildStackBytes);
  UniqueFd reader;
  UniqueFd writer;
  if (const IoResult opened = open_pipe(reader, writer); !opened.ok()) {
    return {.pidfd = {}, .failure = {.error = opened.error}};
  }
  ChildPlan plan = {.paths = command.paths.data(),
                    .arguments = command.arguments.data(),
                    .variables = command.variables.data(),
                    .directory = command.directory,
                    .stdio = stdio.data(),
                    .report = writer.get()};
  Cloned cloned = clone_with_signals_blocked(plan, stack.data() + kChildStackBytes);
  writer = UniqueFd();
  if (cloned.pid > 0) cloned.failure = read_report(reader.get(), plan.has_run);
  return cloned;
}

IoResult move_above_stdio(UniqueFd& fd) {
  if (fd.get() > STDERR_FILENO) return {};
  const IoResult copied =
      IoResult::from_syscall(fcntl(fd.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  if (copied.ok()) fd = UniqueFd(static_cast<int>(copied.value));
  return copied;
}

IoResult open_pipe(UniqueFd& reader, UniqueFd& writer) {
  PipeEnds ends;
  if (const IoResult opened = ends.open(); !opened.ok()) return opened;
  reader = std::move(ends.reader);
  writer = std::move(ends.writer);
  const IoResult moved = move_above_stdio(reader);
  return moved.ok() ? move_above_stdio(writer) : moved;
}

}  // namespace fiberio::detail
