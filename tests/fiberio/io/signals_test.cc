#include <unistd.h>

#include <atomic>
#include <climits>
#include <csignal>
#include <optional>
#include <set>
#include <string>
#include <thread>

#include "support/behaviour.h"
#include "support/descriptors.h"

namespace fiberio::test {
namespace {

FIBERIO_BEHAVIOUR_SUITE(SignalsTest);

void signal_this_process(int signal) { EXPECT_EQ(kill(getpid(), signal), 0); }

struct sigaction disposition_of(int signal) {
  struct sigaction current = {};
  sigaction(signal, nullptr, &current);
  return current;
}

void expect_none_left(Signals& signals) {
  const Timeout timeout(1ms);
  EXPECT_TIMED_OUT(signals.wait());
}

TEST_P(SignalsTest, AFiberGetsTheSignalItWaitsForAndTheDispositionThenReturns) {
  for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGRTMIN + 1}) {
    const auto former = disposition_of(signal).sa_handler;
    auto waiter = runtime().spawn([&] { return wait_for_signal({SIGUSR1, signal}); });
    settle();
    signal_this_process(signal);
    EXPECT_EQ(waiter.join().value(), signal);
    EXPECT_EQ(disposition_of(signal).sa_handler, former);
  }
}

TEST_P(SignalsTest, ASignalIsCaughtOnAThreadThatExistedBeforeOrOnAWorker) {
  Event go;
  const std::jthread older([&] {
    EXPECT_OK(go.wait());
    EXPECT_EQ(raise(SIGTERM), 0);
  });
  runtime().run([] {});
  Signals signals = Signals::catch_these({SIGTERM}).value();
  auto waiter = runtime().spawn([&] { return signals.wait(); });
  settle();
  go.set();
  EXPECT_EQ(waiter.join().value(), SIGTERM);
  for (int worker = 0; worker < workers(); ++worker) {
    auto raiser = runtime().spawn({.worker = worker}, [] { return raise(SIGTERM); });
    EXPECT_EQ(signals.wait().value(), SIGTERM);
    EXPECT_EQ(raiser.join(), 0);
  }
}

TEST_P(SignalsTest, NoneIsLostInALongExchange) {
  Signals signals = Signals::catch_these({SIGUSR1}).value();
  Semaphore taken(0);
  auto waiter = runtime().spawn([&] {
    int count = 0;
    for (; signals.wait().ok(); taken.release()) ++count;
    return count;
  });
  for (int i = 0; i < scaled(500); ++i) {
    EXPECT_EQ(raise(SIGUSR1), 0);
    EXPECT_OK(taken.acquire());
  }
  waiter.cancel();
  EXPECT_EQ(waiter.join(), scaled(500));
}

TEST_P(SignalsTest, TwoWaitersOnOneCatcherGetASignalEach) {
  Signals signals = Signals::catch_these({SIGUSR1, SIGUSR2}).value();
  auto first = runtime().spawn([&] { return signals.wait().value(); });
  auto second = runtime().spawn([&] { return signals.wait().value(); });
  settle();
  EXPECT_EQ(raise(SIGUSR1), 0);
  EXPECT_EQ(raise(SIGUSR2), 0);
  EXPECT_EQ((std::set{first.join(), second.join()}), (std::set{SIGUSR1, SIGUSR2}));
}

TEST_P(SignalsTest, ShutdownEndsAWaitAndRestoresTheDisposition) {
  const auto former = disposition_of(SIGTERM).sa_handler;
  runtime().spawn([] { EXPECT_CANCELLED(wait_for_signal({SIGTERM})); }).detach();
  settle();
  EXPECT_NE(disposition_of(SIGTERM).sa_handler, former);
  destroy_runtime();
  EXPECT_EQ(disposition_of(SIGTERM).sa_handler, former);
}

TEST(CatcherTest, EarlierSignalsAreKeptRepeatsMergeAndAFailedWaitTakesNone) {
  Signals signals = Signals::catch_these({SIGUSR1, SIGUSR2}).value();
  for (const int signal : {SIGUSR2, SIGUSR1, SIGUSR2, SIGUSR1}) EXPECT_EQ(raise(signal), 0);
  {
    const Timeout timeout(0s);
    EXPECT_TIMED_OUT(signals.wait());
  }
  Signals moved = std::move(signals);
  EXPECT_EQ((std::set{moved.wait().value(), moved.wait().value()}), (std::set{SIGUSR1, SIGUSR2}));
  expect_none_left(moved);
}

std::atomic<int> former_calls = 0;
void former_handler(int /*signal*/, siginfo_t* /*info*/, void* /*context*/) { ++former_calls; }

TEST(CatcherTest, EveryCatcherGetsTheSignalAndTheLastToGoRestoresTheFormerHandler) {
  struct sigaction action = {};
  struct sigaction original = {};
  action.sa_sigaction = former_handler;
  action.sa_flags = SA_SIGINFO;
  sigaddset(&action.sa_mask, SIGHUP);
  ASSERT_EQ(sigaction(SIGUSR1, &action, &original), 0);
  former_calls = 0;

  std::optional first = Signals::catch_these({SIGUSR1}).value();
  std::optional second = Signals::catch_these({SIGUSR1, SIGUSR1}).value();
  Signals unrelated = Signals::catch_these({SIGUSR2}).value();
  EXPECT_EQ(raise(SIGUSR1), 0);
  EXPECT_EQ(first->wait().value(), SIGUSR1);
  EXPECT_EQ(second->wait().value(), SIGUSR1);
  expect_none_left(unrelated);
  first.reset();
  EXPECT_EQ(raise(SIGUSR1), 0);
  EXPECT_EQ(second->wait().value(), SIGUSR1);
  EXPECT_EQ(former_calls, 0);

  second.reset();
  EXPECT_EQ(raise(SIGUSR1), 0);
  EXPECT_EQ(former_calls, 1);
  const struct sigaction restored = disposition_of(SIGUSR1);
  EXPECT_NE(restored.sa_flags & SA_SIGINFO, 0);
  EXPECT_EQ(sigismember(&restored.sa_mask, SIGHUP), 1);
  sigaction(SIGUSR1, &original, nullptr);
}

TEST(CatcherTest, WhatCannotBeWaitedForIsNamedAndNothingIsCaught) {
  const auto former = disposition_of(SIGUSR1).sa_handler;
  for (const int signal : {0, -1, 65, INT_MAX, SIGKILL, SIGSTOP, SIGSEGV, SIGBUS, SIGFPE, SIGILL}) {
    const absl::Status refusal = Signals::catch_these({SIGUSR1, signal}).status();
    EXPECT_CODE(refusal, kInvalidArgument);
    EXPECT_MENTIONS(refusal, "signal " + std::to_string(signal));
  }
  EXPECT_CODE(wait_for_signal({}), kInvalidArgument);
  EXPECT_MENTIONS(Signals::catch_these({}).status(), "empty");
  EXPECT_EQ(disposition_of(SIGUSR1).sa_handler, former);
}

void catch_what_every_thread_blocks() {
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  Runtime runtime({.workers = 2});
  Signals first = Signals::catch_these({SIGTERM}).value();
  Signals second = Signals::catch_these({SIGTERM}).value();
  signal_this_process(SIGTERM);
  EXPECT_EQ(first.wait().value(), SIGTERM);
  EXPECT_EQ(second.wait().value(), SIGTERM);

  auto waiter = runtime.spawn([&] { return first.wait(); });
  settle();
  signal_this_process(SIGTERM);
  EXPECT_EQ(waiter.join().value(), SIGTERM);
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  EXPECT_EQ(sigismember(&blocked, SIGTERM), 1);
}

TEST(CatcherDeathTest, ASignalThatEveryThreadBlocksIsCaughtAndStaysBlocked) {
  EXPECT_PASSES_IN_CHILD(catch_what_every_thread_blocks());
}

TEST(CatcherTest, AForkedChildGetsTheFormerDispositionAndNoWriteToAReusedNumber) {
  if (kSanitized) GTEST_SKIP() << "it forks beside a sanitizer's thread";
  const std::set<int> before = open_descriptors();
  Signals signals = Signals::catch_these({SIGTERM}).value();
  const std::set<int> after = open_descriptors();
  const Pipe output;
  const int status = status_at_end_of(start_child([&] {
    for (const int fd : after) {
      if (!before.contains(fd)) dup2(output.writer.get(), fd);
    }
    raise(SIGTERM);
  }));
  EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM) << status;
  EXPECT_FALSE(output.take());
  expect_none_left(signals);
}

TEST(CatcherTest, ADaemonThatWaitsOnItsCopyGetsItsOwnSignalsAlone) {
  if (kSanitized) GTEST_SKIP() << "it forks beside a sanitizer's thread";
  Signals signals = Signals::catch_these({SIGTERM, SIGUSR1}).value();
  EXPECT_EQ(raise(SIGUSR1), 0);
  const pid_t daemon = start_child([&] {
    expect_none_left(signals);
    raise(SIGTERM);
    EXPECT_EQ(signals.wait().value(), SIGTERM);
  });
  EXPECT_EQ(status_at_end_of(daemon), 0);
  EXPECT_EQ(signals.wait().value(), SIGUSR1);
  expect_none_left(signals);
}

}  // namespace
}  // namespace fiberio::test
