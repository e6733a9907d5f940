#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include <fiberio/testing.h>

#include "support/behaviour.h"
#include "support/descriptors.h"
#include "support/refuse_syscall.h"
#include "support/temporary_folder.h"

namespace fiberio::test::processes {
namespace {

FIBERIO_SUITE_WITH_WORKERS(ProcessOnFibersTest, 2);

using Argv = std::vector<std::string>;

Argv shell(const std::string& script) { return {"sh", "-c", script}; }
Argv endless() { return {"sleep", "1000"}; }

// Whether this process has no child at all, running or dead.
bool has_no_child() {
  siginfo_t info = {};
  return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) != 0 && errno == ECHILD;
}

std::string numbered_text(std::size_t size) {
  std::string text;
  for (int i = 0; text.size() < size; ++i) text += std::to_string(i) + std::string(200, ' ');
  return text;
}

void write_program(const std::string& path, const std::string& text, mode_t mode = 0755) {
  std::ofstream(path) << text;
  ASSERT_EQ(chmod(path.c_str(), mode), 0);
}

// Under qemu-user there may be no pidfd, whatever the kernel.
bool kernel_keeps_exit_status() {
  utsname system = {};
  int major = 0;
  int minor = 0;
  uname(&system);
  std::sscanf(system.release, "%d.%d", &major, &minor);
  const std::size_t before = threads().size();
  const Process child = Process::start({"cat"}).value();
  return std::pair(major, minor) >= std::pair(6, 15) && threads().size() == before;
}

TEST(RunProcessTest, GivesBothOutputsAndTheExitCodeOrTheSignal) {
  const ProcessResult exited = run_process(shell("echo one; echo two >&2; exit 3")).value();
  EXPECT_EQ(exited.out, "one\n");
  EXPECT_EQ(exited.err, "two\n");
  EXPECT_EQ(exited.exit_code, 3);
  EXPECT_EQ(exited.signal, 0);
  const ProcessResult killed = run_process(shell("echo last; kill -TERM $$")).value();
  EXPECT_EQ(killed.out, "last\n");
  EXPECT_EQ(killed.exit_code, -1);
  EXPECT_EQ(killed.signal, SIGTERM);
  EXPECT_TRUE(has_no_child());
}

TEST(RunProcessTest, ArgumentsStayTextAndTheInputIsEmptyByDefault) {
  EXPECT_EQ(run_process({"printf", "[%s]", "a b", "", "$HOME;*", "\n"}).value().out,
            "[a b][][$HOME;*][\n]");
  EXPECT_EQ(run_process({"readlink", "/proc/self/fd/0"}).value().out, "/dev/null\n");
}

TEST(RunProcessTest, BadTextIsRefusedByName) {
  const std::string nul("a\0b", 3);
  const auto expect_refused = [](const Argv& argv, const RunProcessOptions& options,
                                 std::string_view cause) {
    const absl::Status status = run_process(argv, options).status();
    EXPECT_CODE(status, kInvalidArgument);
    EXPECT_MENTIONS(status, cause);
  };
  expect_refused({}, {}, "argv is empty");
  expect_refused({""}, {}, "argv[0] is empty");
  expect_refused({"true", "x", nul}, {}, "argv[2] holds a NUL");
  expect_refused({"true"}, {.environment = {{"KEY", nul}}}, "\"KEY\" holds a NUL");
  expect_refused({"true"}, {.environment = {{nul, "x"}}}, "\"a\\x00");
  expect_refused({"true"}, {.environment = {{"A=B", "x"}}}, "\"A=B\" cannot be");
  expect_refused({"true"}, {.environment = {{"", "x"}}}, "\"\" cannot be");
  expect_refused({"true"}, {.directory = nul}, "directory holds a NUL");
}

TEST(RunProcessTest, EachFailureToStartIsToldApartAndLeavesNothing) {
  const TemporaryFolder folder;
  write_program(folder.file("bare"), "exit 0\n");
  write_program(folder.file("data"), "#!/bin/sh\n", 0644);

  const absl::Status program = run_process({"no-such-program"}, {.directory = "/"}).status();
  EXPECT_ERRNO(program, ENOENT);
  EXPECT_MENTIONS(program, "\"no-such-program\"");
  const absl::Status directory = run_process({"true"}, {.directory = folder.file("no")}).status();
  EXPECT_CODE(directory, kFailedPrecondition);
  EXPECT_EQ(errno_of(directory), 0);
  EXPECT_MENTIONS(directory, "the directory \"" + folder.file("no") + "\": No such file");
  EXPECT_ERRNO(run_process({folder.file("bare")}), ENOEXEC);
  EXPECT_ERRNO(run_process({folder.file("data")}), EACCES);
  EXPECT_EQ(run_process(shell("exit 127")).value().exit_code, 127);

  EXPECT_TRUE(has_no_child());
}

TEST(RunProcessTest, TheProgramIsSoughtInTheCallersPathAndFromTheChildsDirectory) {
  const auto check = [] {
    const TemporaryFolder first;
    const TemporaryFolder second;
    write_program(first.file("tool"), "#!/bin/sh\necho first\n", 0644);
    write_program(second.file("tool"), "#!/bin/sh\necho second\n");
    EXPECT_ERRNO(run_process({"tool"}, {.environment = {{"PATH", second.file("")}}}), ENOENT);
    EXPECT_EQ(run_process({"./tool"}, {.directory = second.file("")}).value().out, "second\n");
    setenv("PATH", ("/no/such:" + first.file("") + ":" + second.file("")).c_str(), 1);
    EXPECT_EQ(run_process({"tool"}, {.inherit_environment = false}).value().out, "second\n");
    unsetenv("PATH");
    EXPECT_EQ(run_process({"pwd"}, {.directory = "/proc"}).value().out, "/proc\n");
  };
  EXPECT_PASSES_IN_CHILD(check());
}

TEST(RunProcessTest, VariablesAreInheritedReplacedAndRemoved) {
  const auto check = [] {
    for (const char* name : {"KEPT", "REPLACED", "REMOVED"}) setenv(name, "old", 1);
    RunProcessOptions options = {.environment = {{"REPLACED", "a=b"}, {"REMOVED", std::nullopt}}};
    EXPECT_EQ(run_process({"printenv", "KEPT", "REPLACED", "REMOVED"}, options).value().out,
              "old\na=b\n");
    options.inherit_environment = false;
    EXPECT_EQ(run_process({"printenv", "KEPT", "REPLACED"}, options).value().out, "a=b\n");
  };
  EXPECT_PASSES_IN_CHILD(check());
}

void expect_no_deadlock_on_full_pipes() {
  const RunProcessOptions options = {.input = numbered_text(300'000)};
  const ProcessResult result =
      run_process(shell("head -c 200000 /dev/zero >&2; cat"), options).value();
  EXPECT_TRUE(result.out == options.input);
  EXPECT_EQ(result.err.size(), 200'000);
}

TEST(RunProcessTest, FullPipesDoNotDeadlockAPlainThread) { expect_no_deadlock_on_full_pipes(); }
TEST_P(ProcessOnFibersTest, FullPipesDoNotDeadlock) {
  runtime().run(expect_no_deadlock_on_full_pipes);
}

TEST(RunProcessTest, AChildMayLeaveItsInputUnreadOrCloseItsOutputsFirst) {
  const auto check = [] {
    std::signal(SIGPIPE, SIG_DFL);
    const RunProcessOptions options = {.input = numbered_text(300'000)};
    // The second child outlives the failed write, since its output does not fit in the pipe.
    for (const char* script : {"exit 4", "exec <&-; head -c 300000 /dev/zero; exit 4"}) {
      EXPECT_EQ(run_process(shell(script), options).value().exit_code, 4);
    }
    const std::string count = "[ $(wc -c) = " + std::to_string(options.input.size()) + " ]";
    EXPECT_EQ(run_process(shell("exec >/dev/null 2>&1; " + count), options).value().exit_code, 0);
  };
  EXPECT_PASSES_IN_CHILD(check());
}

TEST(RunProcessTest, OutputBeyondTheLimitIsAnErrorAndNeverTakesMoreMemory) {
  const ProcessResult full =
      run_process({"head", "-c", "300000", "/dev/zero"}, {.max_output = 300'000}).value();
  EXPECT_EQ(full.out.size(), 300'000);
  EXPECT_LT(full.out.capacity(), 300'000 + 16);
  const absl::Status out = run_process({"echo", "four"}, {.max_output = 4}).status();
  EXPECT_CODE(out, kResourceExhausted);
  EXPECT_MENTIONS(out, "\"echo\": its standard output exceeds max_output, which is 4 bytes");
  EXPECT_MENTIONS(run_process(shell("exec yes >&2")).status(), "standard error exceeds");
  EXPECT_EQ(run_process({"echo"}, {.max_output = SIZE_MAX}).value().out, "\n");
  EXPECT_TRUE(has_no_child());
}

TEST(RunProcessTest, AGrandchildThatKeepsThePipesIsWaitedForOnlyIfAsked) {
  const ProcessResult result =
      run_process(shell("sleep 1000 & echo $!; head -c 200000 /dev/zero >&2")).value();
  EXPECT_EQ(result.err.size(), 200'000);
  EXPECT_EQ(kill(std::stoi(result.out), SIGKILL), 0);
  // The grandchild writes once its parent is a zombie, or gone.
  const Argv late = shell(
      "(while grep -qs '^State:.[^Z]' /proc/$$/status; do :; done; head -c 200000 /dev/zero) &");
  EXPECT_EQ(run_process(late, {.wait_for_eof = true}).value().out.size(), 200'000);
}

// The worker is stuck while the child writes and ends, so select finds both events at once.
TEST(RunProcessTest, WhatAChildWroteJustBeforeItsEndIsKept) {
  Runtime runtime({.workers = 1});
  for (int i = 0; i < 10; ++i) {
    auto runner = runtime.spawn([] { return run_process(shell("echo a; echo b >&2")); });
    runtime.run([] {
      siginfo_t info;
      waitid(P_ALL, 0, &info, WEXITED | WNOWAIT);
    });
    const ProcessResult result = runner.join().value();
    EXPECT_EQ(result.out + result.err, "a\nb\n");
  }
}

TEST_P(ProcessOnFibersTest, AnInterruptionKillsAndReapsTheChild) {
  auto runner = runtime().spawn([] { return run_process(endless()); });
  ASSERT_TRUE(eventually([] { return !has_no_child(); }));
  runner.cancel();
  const absl::Status status = runner.join().status();
  EXPECT_CANCELLED(status);
  EXPECT_MENTIONS(status, "run \"sleep\"");
  EXPECT_TRUE(has_no_child());
}

TEST(RunProcessTest, ATimeoutEndsAChildAndOneThatHasPassedStartsNone) {
  const Timeout timeout(10ms);
  EXPECT_TIMED_OUT(run_process(shell("exec sleep 1000 >&- 2>&-")));
  EXPECT_TRUE(has_no_child());
  EXPECT_TIMED_OUT(Process::start({"true"}));
}

TEST(RunProcessTest, ManyFibersAtOnceGetTheirOwnOutputsAndLeakNothing) {
  {
    const Fd inheritable(dup(STDERR_FILENO));
    Runtime runtime({.workers = 4});
    std::vector<Fiber<>> fibers;
    fibers.reserve(20);
    for (int i = 0; i < 20; ++i) {
      fibers.push_back(runtime.spawn([text = std::to_string(i)] {
        EXPECT_EQ(run_process({"cat"}, {.input = text}).value().out, text);
        // The last is the one that ls reads the list through.
        EXPECT_EQ(run_process({"ls", "/proc/self/fd"}).value().out, "0\n1\n2\n3\n");
      }));
    }
    join_all(fibers);
  }
  EXPECT_TRUE(has_no_child());
}

TEST(RunProcessTest, ItWorksWithTheStandardDescriptorsClosedAndLeavesThemSo) {
  const auto check = [] {
    const Fd saved(dup(STDERR_FILENO));
    for (const int fd : {0, 1, 2}) close(fd);
    const auto result = run_process(shell("cat; echo b >&2"), {.input = "a"});
    const absl::Status missing = run_process({"no-such-program"}).status();
    const auto child = Process::start({"cat"}, {.err = Stdio::null});
    const Fd lowest(dup(saved.get()));
    dup2(saved.get(), STDERR_FILENO);
    EXPECT_EQ(result.value().out + "," + result.value().err, "a,b\n");
    EXPECT_ERRNO(missing, ENOENT);
    EXPECT_OK(child);
    EXPECT_EQ(lowest.get(), 0);
  };
  EXPECT_PASSES_IN_CHILD(check());
}

TEST(RunProcessTest, EachShortageOfDescriptorsIsAnErrorThatLeavesNothing) {
  const auto check = [] {
    rlimit former = {};
    getrlimit(RLIMIT_NOFILE, &former);
    Runtime runtime({.workers = 1});
    absl::Status status = absl::UnknownError("");
    for (rlimit few = {open_descriptors().size(), former.rlim_max}; !status.ok(); ++few.rlim_cur) {
      ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &few), 0);
      status = runtime.run([] { return run_process({"cat"}, {.input = "x"}).status(); });
      ASSERT_TRUE(status.ok() || errno_of(status) == EMFILE) << status;
      EXPECT_TRUE(has_no_child());
    }
  };
  EXPECT_PASSES_IN_CHILD(check());
}

TEST(RunProcessTest, TheChildBlocksNoSignalAndIgnoresOnlyWhatNohupWould) {
  const auto check = [] {
    for (const int signal : {SIGHUP, SIGPIPE}) std::signal(signal, SIG_IGN);
    const Signals caught = Signals::catch_these({SIGTERM}).value();
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
    for (const int signal : {SIGTERM, SIGPIPE, SIGHUP}) {
      Process child = Process::start({"cat"}).value();
      EXPECT_OK(child.signal(signal));
      child.in->close();
      EXPECT_EQ(child.wait().value().signal, signal == SIGHUP ? 0 : signal);
    }
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    EXPECT_EQ(sigismember(&blocked, SIGTERM), 1);
    EXPECT_EQ(sigismember(&blocked, SIGINT), 0);
  };
  EXPECT_PASSES_IN_CHILD(check());
}

TEST(RunProcessTest, TheProgramStillGetsSigchldAndTheStatusOfItsOwnChildren) {
  const auto check = [] {
    const pid_t own = start_child([] {});
    siginfo_t info;
    ASSERT_EQ(waitid(P_PID, own, &info, WEXITED | WNOWAIT), 0);
    Signals signals = Signals::catch_these({SIGCHLD}).value();
    EXPECT_EQ(run_process({"false"}).value().exit_code, 1);
    EXPECT_EQ(signals.wait().value(), SIGCHLD);
    EXPECT_EQ(status_at_end_of(own), 0);
  };
  EXPECT_PASSES_IN_CHILD(check());
}

void reap_every_child(int /*signal*/) {
  const int saved_errno = errno;
  while (waitpid(-1, nullptr, WNOHANG) > 0) {
  }
  errno = saved_errno;
}

void expect_true_statuses_under(void (*on_sigchld)(int)) {
  const bool is_kept = kernel_keeps_exit_status();
  std::signal(SIGCHLD, on_sigchld);
  Runtime runtime({.workers = 2});
  for (int i = 0; i < 20; ++i) {
    const bool is_killed = i % 2 == 1;
    const auto result =
        runtime.run([&] { return run_process(shell(is_killed ? "kill $$" : "exit 5")); });
    if (!is_kept && errno_of(result.status()) == ECHILD) continue;
    ASSERT_OK(result);
    EXPECT_EQ(result->exit_code, is_killed ? -1 : 5);
    EXPECT_EQ(result->signal, is_killed ? SIGTERM : 0);
  }
}

TEST(RunProcessTest, TheStatusIsTrueEvenIfTheProgramIgnoresSigchldOrReapsEveryChild) {
  EXPECT_PASSES_IN_CHILD(expect_true_statuses_under(SIG_IGN));
  EXPECT_PASSES_IN_CHILD(expect_true_statuses_under(reap_every_child));
}

void expect_a_lost_status_to_be_explained() {
  std::signal(SIGCHLD, SIG_IGN);
  const absl::Status status = run_process({"true"}).status();
  EXPECT_ERRNO(status, ECHILD);
  EXPECT_MENTIONS(status, "ignores SIGCHLD");
}

TEST(RunProcessTest, ALostStatusIsAnErrorOnAnOldKernel) {
  const auto check = [] {
    refuse_syscall(SYS_ioctl, ENOTTY);
    Process child = Process::start({"true"}).value();
    EXPECT_EQ(status_at_end_of(child.pid()), 0);
    EXPECT_OK(child.signal(SIGKILL));
    EXPECT_ERRNO(child.wait(), ECHILD);
  };
  EXPECT_PASSES_IN_CHILD(check());
}

// As before Linux 5.4. refuse_syscall cannot look at the first argument.
void refuse_to_wait_by_pidfd() {
  auto program = std::to_array<sock_filter>({
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_waitid, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[0])),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 3, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EINVAL),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  });
  const sock_fprog filter = {.len = program.size(), .filter = program.data()};
  ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
}

TEST(RunProcessTest, AThreadStandsInForThePidfdOnAnOldKernel) {
  const auto check = [] {
    refuse_to_wait_by_pidfd();
    Runtime({.workers = 1}).run([] {
      expect_no_deadlock_on_full_pipes();
      EXPECT_ERRNO(run_process({"no-such-program"}), ENOENT);
      const Timeout timeout(10ms);
      EXPECT_TIMED_OUT(run_process(endless()));
    });
    EXPECT_TRUE(has_no_child());
    expect_a_lost_status_to_be_explained();
  };
  EXPECT_PASSES_IN_CHILD(check());
}

TEST(RunProcessTest, ASimulationRefusesItByName) {
  EXPECT_MENTIONS(fiberio::testing::simulate(1, [] { return run_process({"true"}).status(); }),
                  "starting a process");
}

TEST_P(ProcessOnFibersTest, AChildConversesThroughItsStreamsAndEveryWaiterGetsItsExit) {
  Process child = Process::start(shell("cat; echo end >&2; exit 2"), {.err = Stdio::pipe}).value();
  std::vector<Fiber<>> waiters;
  waiters.reserve(3);
  for (int i = 0; i < 3; ++i) {
    waiters.push_back(runtime().spawn([&] { EXPECT_EQ(child.wait().value().exit_code, 2); }));
  }
  runtime().run([&] {
    BufferedReader reader(*child.out);
    for (const std::string line : {"one", "two"}) {
      EXPECT_OK(child.in->write_all(line + "\n"));
      EXPECT_EQ(reader.read_line().value(), line);
    }
    EXPECT_OK(child.in->shutdown_write());
    EXPECT_EQ(BufferedReader(*child.err).read_line().value(), "end");
  });
  EXPECT_EQ(child.wait().value().exit_code, 2);
  join_all(waiters);
}

TEST(ProcessTest, TheChildsEndsAreBlockingAndTheOthersAreInheritedOrNull) {
  Process child = Process::start({"cat"}, {.out = Stdio::null}).value();
  EXPECT_FALSE(child.out || child.err);
  const std::string folder = "/proc/" + std::to_string(child.pid());
  EXPECT_EQ(std::filesystem::read_symlink(folder + "/fd/1"), "/dev/null");
  EXPECT_EQ(std::filesystem::read_symlink(folder + "/fd/2"),
            std::filesystem::read_symlink("/proc/self/fd/2"));
  const Argv flags = shell("exec cat /proc/self/fdinfo/[012]");
  const std::string text = run_process(flags, {.input = "x"}).value().out;
  int count = 0;
  for (std::size_t at = 0; (at = text.find("flags:", at)) != std::string::npos; ++at, ++count) {
    EXPECT_EQ(std::stoi(text.substr(at + 6), nullptr, 8) & O_NONBLOCK, 0);
  }
  EXPECT_EQ(count, 3);
}

TEST(ProcessTest, AnInterruptedWaitLeavesTheChildAndASignalEndsIt) {
  Process child = Process::start(endless()).value();
  {
    const Timeout timeout(1ms);
    EXPECT_TIMED_OUT(child.wait());
  }
  EXPECT_ERRNO(child.signal(-1), EINVAL);
  EXPECT_OK(child.signal(SIGUSR1));
  EXPECT_EQ(child.wait().value().signal, SIGUSR1);
  EXPECT_OK(child.signal(SIGKILL));
  EXPECT_EQ(child.wait().value().signal, SIGUSR1);
}

TEST(ProcessTest, DroppingOrReplacingOneKillsAndReapsItsChildEvenUnderAWait) {
  Runtime runtime({.workers = 1});
  std::optional<Process> child = Process::start(endless()).value();
  const pid_t first = child->pid();
  auto waiter = runtime.spawn([&] { return child->wait(); });
  settle();
  runtime.run([&] {
    Process second = Process::start(endless()).value();
    *child = std::move(second);
    EXPECT_ERRNO(second.wait(), EBADF);  // NOLINT(bugprone-use-after-move)
    EXPECT_EQ(kill(first, 0), -1);
    child.reset();
  });
  EXPECT_EQ(waiter.join().value().signal, SIGKILL);
  EXPECT_TRUE(has_no_child());
}

TEST(ProcessTest, ACopyInAForkedProcessLeavesTheChildAlone) {
  std::optional<Process> child = Process::start({"cat"}).value();
  const pid_t forked = start_child([&] {
    EXPECT_ERRNO(child->wait(), ECHILD);
    child.reset();
  });
  EXPECT_EQ(status_at_end_of(forked), 0);
  child->in->close();
  EXPECT_EQ(child->wait().value().exit_code, 0);
}

TEST(ProcessTest, AChildThatRefusesSignalsIsReapedWhenItEndsAsOnAnOldKernel) {
  const auto check = [] {
    refuse_syscall(SYS_pidfd_send_signal, ENOSYS);
    EXPECT_OK(Process::start(endless()));
    EXPECT_TRUE(has_no_child());

    refuse_syscall(SYS_kill, EPERM);
    std::optional<Process> child = Process::start({"cat"}).value();
    EXPECT_ERRNO(child->signal(SIGTERM), EPERM);
    FdStream input = *std::move(child->in);
    child.reset();
    EXPECT_FALSE(has_no_child());
    input.close();
    EXPECT_TRUE(eventually(has_no_child));
  };
  EXPECT_PASSES_IN_CHILD(check());
}

}  // namespace
}  // namespace fiberio::test::processes
