#include "process/launch.h"

#include <fcntl.h>

#include <system_error>

#include <absl/strings/str_cat.h>

#include <fiberio/runtime/this_fiber.h>

#include "base/simulation.h"
#include "base/status.h"
#include "process/clone_and_exec.h"
#include "process/command.h"
#include "wait/waiter.h"

namespace fiberio::detail {
namespace {

// Opens what the child gets as its descriptor `number`, and for a pipe the caller's end too.
IoResult open_stdio(Stdio stdio, int number, UniqueFd& childs, UniqueFd& callers) {
  const bool is_input = number == STDIN_FILENO;
  if (stdio == Stdio::inherit) return {};
  if (stdio == Stdio::null) {
    childs = UniqueFd(::open("/dev/null", (is_input ? O_RDONLY : O_WRONLY) | O_CLOEXEC));
    return childs ? move_above_stdio(childs) : IoResult::failure(last_error());
  }
  const IoResult opened = is_input ? open_pipe(childs, callers) : open_pipe(callers, childs);
  return opened.ok() ? IoResult::from_syscall(fcntl(callers.get(), F_SETFL, O_NONBLOCK)) : opened;
}

absl::Status explain(StartFailure failure, const std::string& name, const std::string& directory) {
  if (failure.step != StartFailure::Step::enter_directory) {
    return errno_status(failure.error, "run " + name);
  }
  return absl::FailedPreconditionError(
      absl::StrCat("run ", name, ": cannot enter the directory ", quoted_name(directory), ": ",
                   std::generic_category().message(failure.error)));
}

}  // namespace

absl::StatusOr<Launched> launch_child(const std::vector<std::string>& argv,
                                      const ProcessOptions& options) {
  refuse_in_simulation("starting a process");
  if (absl::Status checked = Command::check(argv, options); !checked.ok()) return checked;
  const std::string name = quoted_name(argv[0]);
  const auto what = [&] { return "run " + name; };
  this_fiber::maybe_yield();  // A loop of starts would otherwise keep the worker for 64 of them.
  const Outcome outcome = Waiter::current().cancellation_point();
  if (outcome != Outcome::ok) return interruption_status(outcome, what);

  Launched launched;
  launched.child = std::make_shared<Child>(name);
  const std::array<Stdio, 3> wanted = {options.in, options.out, options.err};
  std::array<UniqueFd, 3> childs;
  for (int number = 0; number <= STDERR_FILENO; ++number) {
    const IoResult opened =
        open_stdio(wanted[number], number, childs[number], launched.pipes[number]);
    if (!opened.ok()) {
      const char* step = wanted[number] == Stdio::pipe ? "make a pipe for " : "open /dev/null for ";
      return to_status(opened, step + name);
    }
  }

  Cloned cloned =
      clone_and_exec(Command(argv, options), {childs[0].get(), childs[1].get(), childs[2].get()});
  childs = {};
  IoResult adopted;
  if (cloned.pid > 0) adopted = launched.child->adopt(cloned.pid, std::move(cloned.pidfd));
  if (cloned.failure.error != 0) return explain(cloned.failure, name, options.directory);
  if (!adopted.ok()) return to_status(adopted, what);
  return launched;
}

}  // namespace fiberio::detail
