#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "fiberio/hooks/held_child.h"

namespace fiberio::test::children {
namespace {

FIBERIO_HOOKED_SUITE(Children, 1, 3);
FIBERIO_HOOKED_SUITE(ChildrenOnOneWorker, 1);

// Process ids differ between the two accounts.
std::string who(pid_t result, const HeldChild& child) {
  return result == child.pid() ? "the child" : outcome(result);
}

std::string told(int result, const siginfo_t& info, const HeldChild& child) {
  if (result != 0) return outcome(result);
  return who(info.si_pid, child) + " " + std::to_string(info.si_code) + " " +
         std::to_string(info.si_status);
}

// Gives a signal an action until the end of the block.
class Action {
 public:
  Action(int number, sighandler_t handler) : number_(number), former_(signal(number, handler)) {}
  Action(const Action&) = delete;
  Action& operator=(const Action&) = delete;
  ~Action() { signal(number_, former_); }

 private:
  const int number_;
  const sighandler_t former_;
};

sighandler_t action_of(int number) {
  struct sigaction action = {};
  sigaction(number, nullptr, &action);
  return action.sa_handler;
}

// Lets a shell command say that it has begun, and then holds it until it is released.
struct Gate {
  [[nodiscard]] std::string then(const std::string& rest) const {
    const auto path = [](const Fd& fd) { return "/proc/self/fd/" + std::to_string(fd.get()); };
    return "echo >" + path(begun.out) + "; read x <" + path(released.in) + "; " + rest;
  }
  void await_command() const { EXPECT_EQ(begun.take(), "\n"); }
  void release() const { released.put("\n"); }

  Link begun = Link::pipe();
  Link released = Link::pipe();
};

SCENARIO_IN(Children, EachCallWaitsForAnExit) {
  int status = 0;
  rusage usage = {};
  const std::vector<std::function<pid_t(pid_t)>> calls = {
      [&](pid_t) { return wait(&status); },
      [&](pid_t pid) { return waitpid(pid, &status, 0); },
      [&](pid_t pid) { return waitpid(pid, nullptr, __WALL); },
      [&](pid_t) { return waitpid(0, &status, 0); },
      [&](pid_t) { return wait3(&status, 0, &usage); },
      [&](pid_t pid) { return wait4(pid, &status, 0, &usage); }};
  for (const auto& call : calls) {
    const HeldChild child(7);
    status = 0;
    usage = {};
    const auto reap = [&] {
      errno = EDOM;
      NOTE_TEXT(who(call(child.pid()), child));
      NOTE(errno);
    };
    with_later(stage, reap, [&] { child.release(); });
    NOTE(status);
    NOTE(usage.ru_maxrss > 0);
    NOTE(call(child.pid()));
  }
}

SCENARIO_IN(Children, WaitidTakesEachKindOfIdAndCanLeaveTheStatus) {
  for (const idtype_t type : {P_ALL, P_PID, P_PGID, static_cast<idtype_t>(3)}) {
    const HeldChild child(7);
    const Fd pidfd(static_cast<int>(syscall(SYS_pidfd_open, child.pid(), 0)));
    const id_t id = type == P_PID ? child.pid() : type == P_PGID ? getpgrp() : pidfd.get();
    siginfo_t info = {};
    NOTE_TEXT(told(waitid(type, id, &info, WEXITED | WNOHANG), info, child));
    with_later(
        stage, [&] { NOTE_TEXT(told(waitid(type, id, &info, WEXITED | WNOWAIT), info, child)); },
        [&] { child.release(); });
    NOTE(waitid(type, id, nullptr, WEXITED));
    NOTE(waitid(type, id, &info, WEXITED));
  }
}

SCENARIO_IN(Children, CallsThatCannotWaitFailAtOnce) {
  const HeldChild child(0);
  const Fd pidfd(static_cast<int>(syscall(SYS_pidfd_open, child.pid(), 0)));
  fcntl(pidfd.get(), F_SETFL, O_NONBLOCK);
  siginfo_t info = {};
  NOTE(waitid(static_cast<idtype_t>(3), pidfd.get(), &info, WEXITED));
  NOTE(waitid(static_cast<idtype_t>(3), 1 << 30, &info, WEXITED));
  NOTE(waitid(P_PID, child.pid(), &info, 0));
  NOTE(waitpid(child.pid(), nullptr, WNOWAIT));
  NOTE(waitpid(child.pid(), nullptr, __WCLONE));
  NOTE(waitpid(getpid(), nullptr, 0));
  child.release();
  NOTE(status_at_end_of(child.pid()));
}

SCENARIO_IN(Children, AWaitForAGroupPassesOverOtherChildren) {
  const HeldChild outsider(1);
  const HeldChild leader([] { return 2; }, [] { setpgid(0, 0); });
  outsider.release();
  with_later(
      stage, [&] { NOTE_TEXT(who(waitpid(-leader.pid(), nullptr, 0), leader)); },
      [&] { leader.release(); });
  NOTE(status_at_end_of(outsider.pid()));
}

SCENARIO_IN(Children, StopsAndContinuationsAreReportedOnRequest) {
  const HeldChild child(0);
  for (const auto& step : {std::pair(WUNTRACED, SIGSTOP), {WCONTINUED, SIGCONT}, {0, SIGKILL}}) {
    int status = 0;
    with_later(
        stage, [&] { NOTE_TEXT(who(waitpid(child.pid(), &status, step.first), child)); },
        [&] { kill(child.pid(), step.second); });
    NOTE(status);
  }
}

SCENARIO_IN(Children, AChildThatAsksToBeTracedDuringTheWaitReportsItsStop) {
  const HeldChild child([] {
    return ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) == 0 ? kill(getpid(), SIGSTOP) : 1;
  });
  int status = 0;
  with_later(
      stage, [&] { NOTE_TEXT(who(waitpid(child.pid(), &status, 0), child)); },
      [&] { child.release(); });
  NOTE(status);
  if (WIFSTOPPED(status)) {
    kill(child.pid(), SIGKILL);
    NOTE(status_at_end_of(child.pid()));
  }
}

SCENARIO_IN(Children, AChildThatSendsNoSignalIsWaitedForAsAClone) {
  const auto clone_quietly = [] { return static_cast<pid_t>(syscall(SYS_clone, 0, 0, 0, 0, 0)); };
  std::optional<HeldChild> child;
  // No hook sees this child start, so it must not be a fiber's.
  std::thread([&] { child.emplace([] { return 3; }, nullptr, +clone_quietly); }).join();
  NOTE(waitpid(child->pid(), nullptr, 0));
  with_later(
      stage, [&] { NOTE_TEXT(who(waitpid(-1, nullptr, __WCLONE), *child)); },
      [&] { child->release(); });
}

SCENARIO_IN(Children, AWaitForTheThreadsOwnChildrenPassesOverAnothersZombie) {
  const Link done = Link::pipe();
  const Link ready = Link::pipe();
  std::thread other([&] {
    const HeldChild stranger(1);
    stranger.release();
    waitid(P_PID, stranger.pid(), nullptr, WEXITED | WNOWAIT);
    ready.put("x");
    EXPECT_EQ(done.take(), "x");
    EXPECT_EQ(status_at_end_of(stranger.pid()), W_EXITCODE(1, 0));
  });
  NOTE_TEXT(ready.take());
  NOTE(waitpid(-1, nullptr, __WNOTHREAD));
  for (const bool is_named : {true, false}) {
    const HeldChild own([] { return usleep(1000); });
    own.release();
    NOTE_TEXT(who(waitpid(is_named ? own.pid() : -1, nullptr, __WNOTHREAD), own));
  }
  done.put("x");
  other.join();
}

SCENARIO_IN(Children, WithSigchldIgnoredAWaitFailsOnceTheChildHasGone) {
  const Action ignore(SIGCHLD, SIG_IGN);
  const HeldChild child(0);
  with_later(stage, [&] { NOTE(wait(nullptr)); }, [&] { child.release(); });
  NOTE(system("exit 1"));
  NOTE(pclose(popen("exit 1", "r")));
}

SCENARIO_IN(Children, RivalWaitersGetOneChildEach) {
  const std::array<HeldChild, 2> children = {HeldChild(1), HeldChild(2)};
  const Link reaped = Link::pipe();
  std::atomic<int> sum = 0;
  const auto reap = [&] {
    int status = 0;
    EXPECT_GT(wait(&status), 0);
    sum += WEXITSTATUS(status);
    reaped.put("x");
  };
  stage.together({reap, reap, [&] {
                    for (const HeldChild& child : children) {
                      dawdle();
                      child.release();
                      EXPECT_EQ(reaped.take(), "x");
                    }
                  }});
  NOTE(sum.load());
}

TEST_P(ChildrenOnOneWorker, WnohangNeverSwitchesFibers) {
  runtime().run([] {
    const HeldChild child(0);
    EXPECT_FALSE(switches_fibers([&] {
      for (int i = 0; i < 100; ++i) {
        siginfo_t info = {};
        EXPECT_EQ(waitpid(child.pid(), nullptr, WNOHANG), 0);
        EXPECT_EQ(waitid(P_ALL, 0, &info, WEXITED | WNOHANG), 0);
      }
    }));
    child.release();
    EXPECT_EQ(status_at_end_of(child.pid()), 0);
  });
}

TEST_P(ChildrenOnOneWorker, WithNoThreadToWaitOnAChildIsStillReaped) {
  runtime().run([] {
    const NoNewThreads no_threads;
    const HeldChild child([] { return usleep(1000) + 7; });
    child.release();
    EXPECT_EQ(status_at_end_of(child.pid()), W_EXITCODE(7, 0));
    EXPECT_EQ(system("exit 3"), W_EXITCODE(3, 0));
  });
}

TEST_P(Children, AnInterruptedWaitLeavesTheChildToBeWaitedForAgain) {
  runtime().run([] {
    const Pin pin;
    const HeldChild child(7);
    {
      const Timeout timeout(1ms);
      EXPECT_EQ(outcome(waitpid(child.pid(), nullptr, 0)), "ETIMEDOUT");
    }
    Fiber<std::string> waiter = spawn([] {
      siginfo_t info = {};
      return outcome(waitid(P_ALL, 0, &info, WEXITED));
    });
    dawdle();
    waiter.cancel();
    EXPECT_EQ(waiter.join(), "ECANCELED");

    child.release();
    EXPECT_EQ(waitid(P_PID, child.pid(), nullptr, WEXITED | WNOWAIT), 0);
    const Timeout timeout(0s);  // A call that need not wait succeeds.
    EXPECT_EQ(status_at_end_of(child.pid()), W_EXITCODE(7, 0));
  });
}

TEST_P(Children, AnInterruptedFiberStillReapsAChildThatItHasKilled) {
  constexpr long kProcessMrelease = 448;
  if (syscall(kProcessMrelease, -1, 0) < 0 && errno == ENOSYS) GTEST_SKIP() << "needs Linux 5.15";
  runtime().run([] {
    for (const int signal : {SIGKILL, SIGTERM}) {
      const HeldChild child(7);
      const Timeout timeout(0s);
      kill(child.pid(), signal);
      EXPECT_EQ(status_at_end_of(child.pid()), signal);
    }
  });
}

SCENARIO_IN(Children, SystemIgnoresSigintUntilTheLastCallHasEnded) {
  const sighandler_t handler = [](int) {};
  const Action interrupt(SIGINT, handler);
  const std::array<Gate, 2> gates;
  const Link ended = Link::pipe();
  std::array<int, 2> statuses = {};
  const auto run = [&](int index, const char* rest) {
    statuses[index] = system(gates[index].then(rest).c_str());
    ended.put("x");
  };
  stage.together({[&] { run(0, "exit 3"); }, [&] { run(1, "kill -INT $$"); },
                  [&] {
                    for (const Gate& gate : gates) gate.await_command();
                    for (const Gate& gate : gates) {
                      NOTE(action_of(SIGINT) == SIG_IGN && action_of(SIGQUIT) == SIG_IGN);
                      gate.release();
                      NOTE_TEXT(ended.take());
                    }
                  }});
  NOTE(action_of(SIGINT) == handler);
  NOTE(statuses[0]);
  NOTE(statuses[1]);
  NOTE(system(nullptr));
}

SCENARIO_IN(Children, ACommandInheritsItsCallersSignalMask) {
  sigset_t blocked;
  sigset_t former;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGUSR1);
  pthread_sigmask(SIG_SETMASK, &blocked, &former);
  NOTE(system("kill -USR1 $$"));
  NOTE(system("kill -USR2 $$"));
  pthread_sigmask(SIG_SETMASK, &former, nullptr);
}

SCENARIO_IN(Children, PcloseFlushesIntoAFullPipeAndWaitsForTheCommand) {
  const Gate gate;
  FILE* stream = popen(gate.then("test $(wc -c) = 8192 && exit 5").c_str(), "w");
  std::vector<char> buffer(16384);
  setvbuf(stream, buffer.data(), _IOFBF, buffer.size());
  fcntl(fileno(stream), F_SETPIPE_SZ, 4096);
  fputs(std::string(8192, 'x').c_str(), stream);
  with_later(stage, [&] { NOTE(pclose(stream)); }, [&] { gate.release(); });
}

SCENARIO_IN(Children, PcloseRaisesSigpipeIfTheCommandHasGone) {
  static std::atomic<int> raised;
  raised = 0;
  const Action count(SIGPIPE, [](int) { ++raised; });
  FILE* stream = popen("exit 0", "w");
  waitid(P_ALL, 0, nullptr, WEXITED | WNOWAIT);
  fputs("x", stream);
  NOTE(pclose(stream));
  NOTE(raised.load());
}

SCENARIO_IN(Children, ALaterCommandDoesNotKeepAnEarlierOnesInputOpen) {
  FILE* first = popen("read x; exit 1", "w");
  FILE* second = popen("read x; exit 2", "w");
  NOTE(pclose(first));
  // The compiler objects to this pairing, which glibc allows.
  int (*volatile close_stream)(FILE*) = fclose;
  NOTE(close_stream(second));
  NOTE(wait(nullptr));
}

TEST_P(Children, SystemAndPcloseGoOnWaitingWhenInterrupted) {
  runtime().run([] {
    const std::array<int (*)(const char*), 2> calls = {
        system, [](const char* command) { return pclose(popen(command, "r")); }};
    for (const auto call : calls) {
      const Gate gate;
      Fiber<int> caller = spawn([&] { return call(gate.then("exit 4").c_str()); });
      gate.await_command();
      caller.cancel();
      dawdle();
      gate.release();
      EXPECT_EQ(caller.join(), W_EXITCODE(4, 0));
    }
  });
}

}  // namespace
}  // namespace fiberio::test::children
