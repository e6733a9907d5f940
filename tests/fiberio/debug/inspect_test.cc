// Looking at a runtime from outside: its counters, the dump, the watchdog and the gdb script.

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include <fiberio/debug.h>
#include <fiberio/testing.h>

#include "base/words.h"
#include "support/behaviour.h"
#include "support/descriptors.h"
#include "support/gate.h"
#include "support/refuse_syscall.h"
#include "support/temporary_folder.h"
#include "worker/meter.h"

namespace fiberio::test {
namespace {

#ifdef __x86_64__
#define NEEDS_SUSPENDED_BACKTRACES()
#else
#define NEEDS_SUSPENDED_BACKTRACES() GTEST_SKIP() << "only on x86-64"
#endif

// These are looked for in backtraces.
[[gnu::noinline]] void inner_sleep() { sleep_for_ever().IgnoreError(); }
[[gnu::noinline]] void outer_call() { inner_sleep(); }
[[gnu::noinline]] void hold_the_worker(Gate& entered, Gate& released) {
  entered.open();
  released.block_until_open();
}
[[gnu::noinline]] void descend(int depth) { depth == 0 ? inner_sleep() : descend(depth - 1); }

// A named fiber that keeps worker 0.
class Hog {
 public:
  explicit Hog(Runtime& runtime, std::string name = "hog")
      : fiber_(runtime.spawn({.name = std::move(name), .worker = 0},
                             [this] { hold_the_worker(entered_, released_); })) {
    entered_.block_until_open();
  }
  ~Hog() { released_.open(); }

 private:
  Gate entered_;
  Gate released_;
  Fiber<> fiber_;
};

// From the first mention of `start` to the next of `end`.
std::string between(const std::string& text, const std::string& start, const char* end) {
  const std::size_t at = text.find(start);
  if (at == std::string::npos) return "(no " + start + ") in:\n" + text;
  return text.substr(at, text.find(end, at) - at);
}
std::string line_of(const std::string& dump, const std::string& name) {
  return between(dump, '"' + name + "\" on worker", ";");
}
std::string group_of(const std::string& dump, const std::string& name) {
  return between(dump, '"' + name + "\" on worker", "\n\n");
}

int occurrences(const std::string& text, const std::string& part) {
  int count = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

void set_blocked(int signal, bool blocked) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, signal);
  pthread_sigmask(blocked ? SIG_BLOCK : SIG_UNBLOCK, &set, nullptr);
}

// Standard error, for a child process.
class CapturedErrors {
 public:
  CapturedErrors() { dup2(pipe_.writer.get(), STDERR_FILENO); }
  ~CapturedErrors() { dup2(original_.get(), STDERR_FILENO); }

  std::string read_through(const std::string& wanted) {
    std::string text;
    for (char byte = 0; !text.ends_with(wanted) && wait_readable(pipe_.reader.get()).ok();) {
      if (read(pipe_.reader.get(), &byte, 1) == 1) text += byte;
    }
    return text;
  }

 private:
  const Timeout patience_{60s};
  Fd original_{dup(STDERR_FILENO)};
  Pipe pipe_;
};

TEST(Stats, CountLiveAndRunnableFibersForTheirWorker) {
  Runtime runtime({.workers = 2});
  auto sleeper = runtime.spawn({.worker = 1}, sleep_for_ever);
  settle();
  const Hog hog(runtime);
  runtime.spawn({.worker = 0}, [] {}).detach();
  const std::vector<WorkerStats> stats = runtime.stats();
  EXPECT_EQ(stats[0].fibers_live, 2);
  EXPECT_EQ(stats[0].fibers_runnable, 1);
  EXPECT_EQ(stats[1].fibers_live, 1);
  EXPECT_EQ(stats[1].fibers_runnable, 0);
}

TEST(Stats, CountEachYieldWaitAndEndAsASwitch) {
  Runtime runtime({.workers = 1});
  runtime.run([] {
    for (int i = 0; i < 1000; ++i) this_fiber::yield();
    EXPECT_OK(this_fiber::sleep_for(1ms));
  });
  settle();
  EXPECT_EQ(runtime.stats()[0].switches, 1002);
}

TEST(Stats, CountTicklesPollsEventsAndTimers) {
  for (const Backend backend : backends()) {
    Runtime runtime({.workers = 1, .backend = backend});
    const Pipe pipe;
    settle();
    auto reader = runtime.spawn([&] {
      EXPECT_OK(wait_readable(pipe.reader.get()));
      for (int i = 0; i < 3; ++i) EXPECT_OK(this_fiber::sleep_for(1ms));
    });
    settle();
    const WorkerStats before = runtime.stats()[0];
    EXPECT_EQ(before.tickles, 1);
    EXPECT_EQ(before.events, 0);
    EXPECT_EQ(before.timers, 0);
    pipe.put();
    reader.join();
    settle();
    const WorkerStats after = runtime.stats()[0];
    EXPECT_EQ(after.tickles, 1);
    EXPECT_EQ(after.events, 1);
    EXPECT_EQ(after.timers, 3);
    EXPECT_GE(after.polls, before.polls + 4);
  }
}

TEST(Stats, CountAStealForTheThief) {
  Runtime runtime({.workers = 2, .policy = work_stealing()});
  settle();
  Gate done;
  runtime
      .spawn({.worker = 0},
             [&] {
               spawn([&] { done.open(); }).detach();
               done.block_until_open();
             })
      .join();
  EXPECT_EQ(runtime.stats()[0].steals, 0);
  EXPECT_EQ(runtime.stats()[1].steals, 1);
}

TEST(Stats, TimesGrowWhileAWorkerIsStuckAndStandStillWhileItIsIdle) {
  Runtime runtime({.workers = 1});
  {
    const Hog hog(runtime);
    ASSERT_OK(this_fiber::sleep_for(20ms));
    EXPECT_GE(runtime.stats()[0].busy_time, 20ms);
    EXPECT_GE(runtime.stats()[0].longest_poll_gap, 20ms);
  }
  settle();
  const WorkerStats idle = runtime.stats()[0];
  EXPECT_GE(idle.longest_poll_gap, 20ms);
  EXPECT_GE(idle.busy_time, idle.longest_poll_gap);
  EXPECT_EQ(runtime.stats()[0].busy_time, idle.busy_time);
}

// A reader that saw the stretch still open has timed it past the end that the worker then records.
TEST(Stats, TimesNeverDecreaseThoughAReadRacesWithTheEndOfAStretch) {
  detail::WorkerMeter meter;
  const TimePoint start = now() - 1s;
  meter.begin_stretch(start);
  const auto busy = meter.busy();
  const auto longest = meter.longest_stretch();
  meter.end_stretch(start + 1ms);
  EXPECT_GE(meter.busy(), busy);
  EXPECT_GE(meter.longest_stretch(), longest);
}

TEST(Stats, NoCounterOfABusyWorkerEverDecreases) {
  Runtime runtime({.workers = 1});
  const Fiber<> restless = runtime.spawn([] {
    while (this_fiber::sleep_for(1us).ok()) continue;
  });
  WorkerStats former;
  for (int read = 0; read < scaled(200'000); ++read) {
    const WorkerStats present = runtime.stats()[0];
    ASSERT_GE(present.busy_time, former.busy_time);
    ASSERT_GE(present.longest_poll_gap, former.longest_poll_gap);
    ASSERT_GE(present.switches, former.switches);
    former = present;
  }
}

TEST(Prometheus, GivesEachCounterItsTypeAndASampleForEachWorker) {
  const std::vector<WorkerStats> stats = {{}, {1, 2, 3, 4, 5, 6, 7, 8, 90'000s + 9ns, 10ms}};
  const std::string text = debug::prometheus_text(stats);
  EXPECT_MENTIONS(text,
                  "# HELP fiberio_switches_total Turns that have ended.\n"
                  "# TYPE fiberio_switches_total counter\n"
                  "fiberio_switches_total{worker=\"0\"} 0\n"
                  "fiberio_switches_total{worker=\"1\"} 3\n");
  EXPECT_MENTIONS(text, "# TYPE fiberio_fibers_live gauge\n");
  for (const auto& [name, value] :
       std::map<std::string, std::string>{{"fibers_live", "1"},
                                          {"fibers_runnable", "2"},
                                          {"steals_total", "4"},
                                          {"tickles_total", "5"},
                                          {"polls_total", "6"},
                                          {"events_total", "7"},
                                          {"timers_total", "8"},
                                          {"busy_seconds_total", "90000.000000009"},
                                          {"longest_poll_gap_seconds", "0.010000000"}}) {
    EXPECT_MENTIONS(text, "\nfiberio_" + name + "{worker=\"1\"} " + value + "\n");
  }
}

TEST(Prometheus, GivesTheDelaysAsACumulativeHistogram) {
  std::vector<WorkerStats> stats(2);
  DelayHistogram& delays = stats[1].ready_delay;
  delays = {.counts = {2, 0, 3}, .sum = 2500ms};
  delays.counts.back() = 1;
  const std::string text = debug::prometheus_text(stats);
  EXPECT_MENTIONS(text, "# TYPE fiberio_ready_delay_seconds histogram\n");
  for (const std::string line :
       {R"(bucket{worker="1",le="1e-06"} 2)", R"(bucket{worker="1",le="1e-05"} 5)",
        R"(bucket{worker="1",le="1"} 5)", R"(bucket{worker="1",le="+Inf"} 6)",
        R"(sum{worker="1"} 2.500000)", R"(count{worker="1"} 6)", R"(count{worker="0"} 0)"}) {
    EXPECT_MENTIONS(text, "\nfiberio_ready_delay_seconds_" + line + "\n");
  }
}

TEST(Words, KeepValidTextAndEscapeTheRest) {
  EXPECT_EQ(detail::printable("añ€😀"), "añ€😀");
  EXPECT_EQ(detail::printable(std::string_view("\0\n\x7f", 3)), R"(\x00\x0a\x7f)");
  // Cut short, overlong, a C1 control, a surrogate, a non-character, and beyond Unicode.
  EXPECT_EQ(
      detail::printable("\xe2\x82|\xc0\xaf|\xc2\x9b|\xed\xa0\x80|\xef\xbf\xbf|\xf4\x90\x80\x80"),
      R"(\xe2\x82|\xc0\xaf|\xc2\x9b|\xed\xa0\x80|\xef\xbf\xbf|\xf4\x90\x80\x80)");
  EXPECT_EQ(detail::in_words(999ns), "999 ns");
  EXPECT_EQ(detail::in_words(1'256'789ns), "1.25 ms");
  EXPECT_EQ(detail::in_words(1h), "3600 s");
}

TEST(Dump, OfAnEmptyRuntimeSaysSo) {
  Runtime runtime({.workers = 2});
  EXPECT_EQ(debug::dump(runtime), "fiberio: 0 fibers on 2 workers\n");
}

FIBERIO_SUITE_WITH_WORKERS(DumpOf, 2);

TEST_P(DumpOf, WaitingFibersSaysWhatEachWaitsFor) {
  Mutex mutex;
  Channel<int> channel(0);
  Event event;
  StreamPair pair = StreamPair::connect();
  auto holder = runtime().spawn({.name = "holder", .worker = 1}, [&] {
    const std::lock_guard guard(mutex);
    this_fiber::sleep_for(1h).IgnoreError();
  });
  settle();
  auto locker = runtime().spawn({.name = "locker"}, [&] { const std::lock_guard guard(mutex); });
  auto joiner = runtime().spawn({.name = "joiner"}, [&] { return holder.wait(); });
  auto reader = runtime().spawn({.name = "reader"}, [&] {
    const Timeout timeout(10min);
    return read_some(pair.server);
  });
  auto chooser = runtime().spawn({.name = "chooser"}, [&] {
    return select(on_receive(channel, [](const auto&) {}), on_event(event));
  });
  settle();
  const std::string dump = debug::dump(runtime());
  holder.cancel();

  const auto says = [&](const char* name, const std::string& pattern) {
    return ::testing::internal::RE::PartialMatch(line_of(dump, name), pattern);
  };
  EXPECT_MENTIONS(dump, "fiberio: 5 fibers on 2 workers: 5 waiting\n");
  EXPECT_TRUE(says("holder", "worker 1, waiting: sleep, ends in 35.. s$")) << dump;
  EXPECT_TRUE(says("locker", R"(lock a Mutex \(0x.*\), held by #1 "holder"$)")) << dump;
  EXPECT_TRUE(says("joiner", R"(waiting: join #1 "holder"$)")) << dump;
  EXPECT_TRUE(says(
      "reader", "read .descriptor " + std::to_string(pair.server.fd()) + "., times out in 5.. s$"))
      << dump;
  EXPECT_TRUE(says("chooser", R"(select: receive from a Channel .* \| wait for an Event)")) << dump;
}

// A stack that changed under the unwinder would crash it, or lack the fiber's own function.
TEST_P(DumpOf, ABusyRuntimeShowsOnlyWholeStacks) {
  Channel<int> channel(0);
  Mutex mutex;
  const auto churn = [&](int index) {
    while (this_fiber::check().ok()) {
      const Timeout timeout(1ms);
      index % 2 == 0 ? channel.send(1).IgnoreError() : channel.receive().IgnoreError();
      const std::lock_guard guard(mutex);
      auto thrower = spawn([] {
        this_fiber::yield();
        throw std::runtime_error("expected");
      });
      EXPECT_THROW(thrower.join(), std::runtime_error);
    }
  };
  std::vector<Fiber<>> fibers;
  for (int index = 0; index < 8; ++index) {
    fibers.push_back(runtime().spawn({.name = "churn"}, [&, index] { churn(index); }));
  }
  const auto whole_dump = [&] { return debug::dump(runtime(), {.all_frames = true}); };
  for (int round = 0; round < 8; ++round) {
    const std::string dump = round % 2 == 0 ? whole_dump() : runtime().run(whole_dump);
    EXPECT_EQ(occurrences(dump, "\"churn\" on worker"), 8) << dump;
#ifdef __x86_64__
    for (auto at = dump.find(", waiting"); at != dump.npos; at = dump.find(", waiting", at + 1)) {
      EXPECT_MENTIONS(between(dump.substr(at), ",", "\n\n"), "fiber_main");
    }
#endif
  }
}

TEST(Dump, GroupsFibersWithTheSameBacktraceAndPutsTheOddOneFirst) {
  NEEDS_SUSPENDED_BACKTRACES();
  Runtime runtime({.workers = 1});
  runtime.run([] {
    for (int i = 0; i < 20; ++i) {
      spawn({.name = "crowd", .stack_size = 32 * 1024}, outer_call).detach();
      if (i % 2 == 0) this_fiber::yield();  // Some switch to a new fiber, and some to this one.
    }
  });
  runtime.spawn({.name = "odd"}, [] { descend(0); }).detach();
  settle();
  const std::string dump = debug::dump(runtime);
  EXPECT_MENTIONS(dump, "\n20 fibers:\n  #1 \"crowd\"");
  EXPECT_EQ(occurrences(dump, "outer_call"), 1) << dump;
  EXPECT_MENTIONS(between(group_of(dump, "crowd"), "inner_sleep", "\n\n"), "outer_call");
  EXPECT_LT(dump.find("\"odd\""), dump.find("\"crowd\""));
}

TEST(Dump, FoldsTheLibrarysOwnFramesUnlessAskedNotTo) {
  NEEDS_SUSPENDED_BACKTRACES();
  Runtime runtime({.workers = 1});
  auto parent = runtime.spawn(
      [] { return with_scope([](Scope& scope) { scope.spawn({.name = "child"}, outer_call); }); });
  settle();
  const std::string dump = debug::dump(runtime);
  EXPECT_EQ(occurrences(dump, "at fiberio::detail::"), 0) << dump;
  EXPECT_MENTIONS(between(group_of(dump, "child"), "inner_sleep", "\n\n"), "outer_call");
  EXPECT_MENTIONS(debug::dump(runtime, {.all_frames = true}), "fiber_main");
}

TEST(Dump, GivesVirtualTimesInASimulation) {
  EXPECT_OK(testing::explore(20, [] {
    const auto early = spawn(sleep_for_ever);
    this_fiber::sleep_for(4s).IgnoreError();
    const auto late = spawn(sleep_for_ever);
    this_fiber::sleep_for(3s).IgnoreError();
    const std::string dump = debug::dump(Runtime::current());
    EXPECT_MENTIONS(between(dump, "#2 on worker", "\n"), "has waited 7 s;");
    EXPECT_MENTIONS(between(dump, "#3 on worker", "\n"), "has waited 3 s;");
    return absl::OkStatus();
  }));
}

TEST(Dump, SaysWhoSpawnedEachFiberAndHowLongItHasWaited) {
  Runtime runtime({.workers = 1});
  Fiber<absl::Status> orphan;
  Fiber<absl::Status> parent = runtime.spawn([&] {
    this_fiber::set_name("first");
    this_fiber::set_name("parent");
    const auto child = spawn({.name = "child"}, sleep_for_ever);
    spawn([&] { orphan = spawn({.name = "orphan"}, sleep_for_ever); }).join();
    return sleep_for_ever();
  });
  settle();
  const TimePoint all_wait = now();
  this_fiber::sleep_for(30ms).IgnoreError();
  const TimePoint before_late = now();
  const auto late = runtime.spawn({.name = "late"}, sleep_for_ever);
  settle();
  const TimePoint before_dump = now();
  const std::string dump = debug::dump(runtime);
  const auto line = [&](const std::string& name) {
    return between(dump, '"' + name + "\" on worker", "\n");
  };
  const auto waited = [&](const std::string& name) {
    std::istringstream words(between(line(name), "has waited", ";").substr(10));
    double count = 0;
    std::string unit;
    words >> count >> unit;
    return count * std::chrono::duration<double>(unit == "s" ? 1 : unit == "ms" ? 1e-3 : 1e-6);
  };
  EXPECT_MENTIONS(line("child"), "spawned by #1 \"parent\"");
  EXPECT_MENTIONS(line("orphan"), "which has finished");
  EXPECT_TRUE(line("parent").ends_with("; id " + std::to_string(parent.id().value()))) << dump;
  EXPECT_GE(waited("child"), 0.99 * (before_dump - all_wait)) << dump;
  EXPECT_LE(waited("late"), 1.01 * (now() - before_late)) << dump;
}

TEST(Dump, CutsADeepBacktraceShortAndEntersACoroutine) {
  NEEDS_SUSPENDED_BACKTRACES();
  Runtime runtime({.workers = 1});
  auto deep = runtime.spawn({.name = "deep"}, [] { descend(200); });
  auto nested = runtime.spawn({.name = "nested"}, [] { Coroutine(outer_call).resume(); });
  settle();
  const std::string dump = debug::dump(runtime);
  EXPECT_MENTIONS(group_of(dump, "deep"), "and perhaps more");
  EXPECT_MENTIONS(group_of(dump, "nested"), "outer_call");
}

TEST(Dump, ShowsWhereAStuckWorkerIsAndWhoQueuesBehindIt) {
  Runtime runtime({.workers = 1});
  Event event;
  auto woken = runtime.spawn({.name = "woken"}, [&] { return event.wait(); });
  settle();
  const Hog hog(runtime);
  event.set();
  runtime.spawn({.name = "new"}, [] {}).detach();
  const std::string dump = debug::dump(runtime);
  EXPECT_MENTIONS(dump, "1 running, 1 runnable, 1 not started\n\n1 fiber:\n  #2 \"hog\"");
  EXPECT_MENTIONS(group_of(dump, "hog"), "hold_the_worker");
  EXPECT_EQ(line_of(dump, "woken"), "\"woken\" on worker 0, runnable");
  EXPECT_EQ(line_of(dump, "new"), "\"new\" on worker 0, not started");
}

TEST(Dump, FromAFiberShowsThatFiberToo) {
  Runtime runtime({.workers = 1, .use_caller = true});
  const std::string dump = runtime.run([&] { return debug::dump(runtime); });
  EXPECT_MENTIONS(group_of(dump, "main"), "fiberio::debug::dump");
}

TEST(Dump, ListsAFiberWhoseThreadBlocksTheSignal) {
  set_blocked(SIGURG, true);
  Runtime runtime({.workers = 1});
  set_blocked(SIGURG, false);
  const Hog hog(runtime);
  const std::string dump = debug::dump(runtime);
  EXPECT_EQ(line_of(dump, "hog"), "\"hog\" on worker 0, running");
  EXPECT_MENTIONS(group_of(dump, "hog"), "no backtrace");
}

TEST(Dump, ShowsAnyNameAsText) {
  Runtime runtime({.workers = 1});
  const Hog hog(runtime, "a\"b\\\n\x1b[2J\xff é");
  EXPECT_MENTIONS(debug::dump(runtime), R"("a\"b\\\x0a\x1b[2J\xff é" on worker 0)");
}

std::atomic<int> urgent_signals = 0;

void dump_under_the_programs_handler() {
  const auto handler = +[](int) { ++urgent_signals; };
  std::signal(SIGURG, handler);
  set_blocked(SIGURG, true);
  Runtime runtime({.workers = 1});
  set_blocked(SIGURG, false);
  Gate entered;
  auto fiber = runtime.spawn([&] {
    entered.open();
    // Once the dump's signal is pending, its handler is in place.
    for (sigset_t pending = {}; sigismember(&pending, SIGURG) == 0;) sigpending(&pending);
    std::thread([] {
      set_blocked(SIGURG, false);
      raise(SIGURG);
    }).join();
    set_blocked(SIGURG, false);
  });
  entered.block_until_open();
  debug::dump(runtime);
  fiber.join();
  EXPECT_EQ(urgent_signals, 1);
  EXPECT_EQ(std::signal(SIGURG, SIG_DFL), handler);
}

TEST(DumpDeathTest, PassesOnTheProgramsOwnSignalsAndPutsItsHandlerBack) {
  EXPECT_PASSES_IN_CHILD(dump_under_the_programs_handler());
}

void dump_without_membarrier() {
  refuse_syscall(SYS_membarrier, EPERM);
  Runtime runtime({.workers = 1});
  auto sleeper = runtime.spawn({.name = "sleeper"}, sleep_for_ever);
  settle();
  const std::string dump = debug::dump(runtime);
  EXPECT_MENTIONS(dump, "membarrier(2) is refused");
  EXPECT_EQ(line_of(dump, "sleeper"), "\"sleeper\" on worker 0, waiting");
  EXPECT_MENTIONS(group_of(dump, "sleeper"), "no backtrace");
}

TEST(DumpDeathTest, SaysWhatItCannotDoWithoutMembarrier) {
  EXPECT_PASSES_IN_CHILD(dump_without_membarrier());
}

void dump_on_signal() {
  Runtime runtime({.workers = 1});
  const Hog hog(runtime);
  EXPECT_THROW(const debug::DumpOnSignal refused(runtime, SIGKILL), std::invalid_argument);
  std::string printed;
  {
    CapturedErrors errors;
    const debug::DumpOnSignal dumper(runtime, SIGUSR1);
    for (int i = 0; i < 2; ++i) {
      raise(SIGUSR1);
      printed += errors.read_through("hold_the_worker");
    }
  }
  EXPECT_EQ(occurrences(printed, "\"hog\" on worker 0, running"), 2);
  EXPECT_EQ(std::signal(SIGUSR1, SIG_DFL), SIG_DFL);
}

TEST(DumpDeathTest, OnASignalComesEachTimeThoughEveryWorkerIsStuck) {
  EXPECT_PASSES_IN_CHILD(dump_on_signal());
}

TEST(Watchdog, NamesEachStalledFiberOnceAndSaysWhereItIs) {
  Runtime runtime({.workers = 2});
  Channel<debug::Stall> stalls(100);
  const debug::Watchdog watchdog(runtime, {.threshold = 4ms, .on_stall = [&](const auto& stall) {
                                             EXPECT_OK(stalls.send(stall));
                                           }});
  for (const std::string name : {"first", "second\n"}) {
    const Hog hog(runtime, name);
    const debug::Stall stall = stalls.receive().value();
    EXPECT_EQ(stall.fiber, name);
    EXPECT_EQ(stall.worker, 0);
    EXPECT_GE(stall.held, 4ms);
    EXPECT_MENTIONS(stall.to_string(), detail::in_quotes(name) + " has held worker 0 for ");
    const Timeout several_thresholds(20ms);
    EXPECT_TIMED_OUT(stalls.receive());
  }
}

TEST(Watchdog, TakesABacktraceUnlessToldNotTo) {
  Runtime runtime({.workers = 1});
  const Hog hog(runtime);
  for (const bool wanted : {true, false}) {
    Channel<std::string> backtraces(1);
    const debug::Watchdog watchdog(
        runtime,
        {.threshold = 1ms,
         .on_stall = [&](const auto& stall) { EXPECT_OK(backtraces.send(stall.backtrace)); },
         .backtrace = wanted});
    EXPECT_EQ(occurrences(backtraces.receive().value(), "hold_the_worker"), wanted ? 1 : 0);
  }
}

TEST(Watchdog, SleepsWhileTheRuntimeIsIdleAndWakesForAStall) {
  Runtime runtime({.workers = 1});
  Event stalled;
  const std::set<pid_t> others = threads();
  const debug::Watchdog watchdog(runtime,
                                 {.threshold = 1ms, .on_stall = [&](auto&) { stalled.set(); }});
  std::set<pid_t> added = threads();
  for (const pid_t other : others) added.erase(other);
  ASSERT_EQ(added.size(), 1);
  EXPECT_TRUE(eventually([&] {
    settle();
    const std::int64_t before = context_switches(*added.begin());
    this_fiber::sleep_for(50ms).IgnoreError();
    return context_switches(*added.begin()) == before;
  }));
  const Hog hog(runtime);
  EXPECT_OK(stalled.wait());
}

TEST(Watchdog, RefusesATinyThresholdAndASecondWatchdog) {
  Runtime runtime({.workers = 1});
  EXPECT_THROW(const debug::Watchdog refused(runtime, {.threshold = 0s}), std::invalid_argument);
  const debug::Watchdog first(runtime, {.threshold = std::chrono::hours::max()});
  EXPECT_THROW(const debug::Watchdog refused(runtime), std::invalid_argument);
}

TEST(WatchdogDeathTest, ThatOutlivesItsRuntimeStopsTheProcess) {
  const auto misuse = [] {
    std::optional<Runtime> runtime(RuntimeOptions{.workers = 1});
    const debug::Watchdog watchdog(*runtime);
    runtime.reset();
  };
  EXPECT_DEATH(misuse(), "destroyed before its Watchdog");
}

void shut_down_slowly() {
  std::string printed;
  Event released;
  std::jthread reader;
  Runtime runtime({.workers = 1});
  for (const char* name : {"stubborn", "stubborn", "deaf\n"}) {
    const auto ignore_cancellation = [&] {
      const Shield shield;
      EXPECT_OK(released.wait());
    };
    runtime.spawn({.name = name}, ignore_cancellation).detach();
  }
  runtime.spawn({.name = "obedient"}, sleep_for_ever).detach();
  reader = std::jthread([&] {
    printed = CapturedErrors().read_through("\n");
    EXPECT_MENTIONS(printed, R"(has cancelled: 1 "deaf\x0a", 2 "stubborn")"
                             "\n");
    released.set();
  });
}

TEST(ShutdownDeathTest, NamesTheFibersThatIgnoreCancellation) {
  EXPECT_PASSES_IN_CHILD(shut_down_slowly());
}

// gdb runs this alone, and stops it at the breakpoint.
extern "C" [[gnu::noinline]] void scene_is_set() { asm volatile(""); }

TEST(Gdb, DISABLED_Scene) {
  Runtime runtime({.workers = 2});
  Mutex mutex;
  const Pipe pipe;
  auto holder = runtime.spawn({.name = "the holder", .worker = 1}, [&] {
    const std::lock_guard guard(mutex);
    outer_call();
  });
  settle();
  auto locker =
      runtime.spawn({.name = "locker\n\xff"}, [&] { const std::lock_guard guard(mutex); });
  auto reader = runtime.spawn([&] { return select(on_readable(pipe.reader.get(), [] {})); });
  settle();
  const Hog hog(runtime);
  scene_is_set();
  holder.cancel();
}

// No preset gives gdb the types of the library, and the release preset gives it only symbols.
TEST(Gdb, ListsFibersAndPrintsTheirBacktracesLiveAndFromACoreFile) {
  NEEDS_SUSPENDED_BACKTRACES();
  const TemporaryFolder folder;
  const std::string program = std::filesystem::read_symlink("/proc/self/exe");
  const std::string core = folder.file("core");
  const auto gdb = [](const std::string& before, const std::string& after) {
    const std::string command =
        "gdb -batch -nx -iex 'set debuginfod enabled off' -x '" GDB_SCRIPT "' " + before +
        " -ex 'info fibers' -ex 'fiber \"the holder\"' -ex 'echo =hog=' -ex 'fiber 4 bt'"
        " -ex 'fiber nobody' -ex 'echo =thread=' -ex bt " +
        after + " 2>&1 </dev/null";
    std::string output;
    FILE* stream = popen(command.c_str(), "r");
    for (int byte = 0; (byte = std::fgetc(stream)) != EOF;) output += static_cast<char>(byte);
    pclose(stream);
    return output;
  };
  // A sanitizer's shadow memory would make a core file of terabytes.
  std::vector<std::string> outputs = {
      gdb("-ex 'break scene_is_set' -ex run",
          (kSanitized ? "" : "-ex 'gcore " + core + "'") + " --args '" + program +
              "' --gtest_also_run_disabled_tests --gtest_filter=Gdb.DISABLED_Scene")};
  if (!kSanitized) outputs.push_back(gdb("", "'" + program + "' '" + core + "'"));

  for (const std::string& output : outputs) {
    EXPECT_MENTIONS(output, "#1 \"the holder\" on worker 1, waiting: sleep\n");
    EXPECT_MENTIONS(between(output, R"(#2 "locker\n\xff")", "\n"), "held by #1 \"the holder\"");
    EXPECT_MENTIONS(output, "waiting: select: wait to read (descriptor ");
    EXPECT_MENTIONS(output, "#4 \"hog\" on worker 0, running\n");
    EXPECT_MENTIONS(between(output, "inner_sleep", "=hog="), "outer_call");
    EXPECT_MENTIONS(between(output, "=hog=", "=thread="), "hold_the_worker");
    EXPECT_MENTIONS(output, "No fiber matches nobody");
    EXPECT_MENTIONS(between(output, "=thread=", "\n"), "scene_is_set");
  }
}

TEST(Stats, AgreeWithWhatIsLeftAfterFibersHaveMovedWaitedAndBeenJoined) {
  for (const Config& config : configs({3})) {
    Runtime runtime(config.options());
    Channel<int> channel(0);
    EXPECT_OK(runtime.run([&] {
      return with_scope([&](Scope& scope) {
        for (int index = 0; index < 200; ++index) {
          scope.spawn([&, index] {
            EXPECT_OK(this_fiber::move_to(index % 3));
            EXPECT_OK(index % 2 == 0 ? channel.send(1) : channel.receive().status());
            spawn([] { return this_fiber::sleep_for(10us); }).join().IgnoreError();
            if (index % 10 == 0) spawn(sleep_for_ever).detach();
          });
        }
      });
    }));
    EXPECT_TRUE(eventually([&] {
      WorkerStats sum;
      for (const WorkerStats& each : runtime.stats()) {
        sum.fibers_live += each.fibers_live;
        sum.fibers_runnable += each.fibers_runnable;
      }
      return sum.fibers_live == 20 && sum.fibers_runnable == 0;
    })) << config;
  }
}

}  // namespace
}  // namespace fiberio::test
