#pragma once

// Child processes. argv[0] names the program, and is looked up in the caller's own PATH unless it
// has a slash. There is never a shell, so each argument arrives exactly as it was given.
//
// Starting a child holds the caller's thread until the kernel has found the program. It fails by
// interruption, before anything has run, or with:
//
//   errno ENOENT          There is no such program.
//   kFailedPrecondition   The directory cannot be entered. This has no errno.
//   kInvalidArgument      argv or argv[0] is empty, some text holds a NUL, or a variable's name is
//                         empty or holds an equals sign.
//   another errno         As from execve, such as EACCES, or ENOEXEC for a script without "#!".

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include <fiberio/io/fd_stream.h>
#include <fiberio/io/process_types.h>  // IWYU pragma: export

namespace fiberio {

namespace detail {
class Child;
}

// Runs a program, waits for it to end, and returns all that it wrote. An exit code other than 0 is
// a result, not an error. Besides failing to start, it fails by interruption, with
// kResourceExhausted if an output exceeds max_output, or as Process::wait does. After a failure the
// child has been killed and reaped, and its output is dropped.
absl::StatusOr<ProcessResult> run_process(const std::vector<std::string>& argv,
                                          const RunProcessOptions& options = {});

// Owns a child process. Any fibers and threads may use one at once, and it may be moved or
// destroyed under a wait. Once moved from, its calls fail with errno EBADF.
class [[nodiscard]] Process {
 public:
  static absl::StatusOr<Process> start(const std::vector<std::string>& argv,
                                       const ProcessOptions& options = {});

  Process(Process&& other) noexcept = default;
  Process& operator=(Process&& other) noexcept;
  // Kills the child with SIGKILL if it still runs, and waits to reap it, ignoring interruption. If
  // the caller may not signal the child, a thread reaps it whenever it ends. A copy in a forked
  // process leaves the child alone.
  ~Process();

  // -1 once moved from. When the child has been reaped, the number may be another process's.
  [[nodiscard]] pid_t pid() const;

  // Sends a signal to the child, and does not wait. It does nothing if the child has ended. Fails
  // with errno EINVAL for a number that is no signal, or EPERM.
  absl::Status signal(int number);

  // Waits for the child to end, and reaps it. Later calls give the same answer. It closes no
  // stream, so first close `in` if the child reads to the end. Fails by interruption, which leaves
  // the child running. Before Linux 6.15 it fails with errno ECHILD if the program ignores SIGCHLD
  // or has reaped the child itself.
  absl::StatusOr<ProcessExit> wait();

  // The caller's end of each Stdio::pipe. They may be closed, or moved elsewhere.
  std::optional<FdStream> in;
  std::optional<FdStream> out;
  std::optional<FdStream> err;

 private:
  Process() = default;

  std::shared_ptr<detail::Child> child_;
};

}  // namespace fiberio
