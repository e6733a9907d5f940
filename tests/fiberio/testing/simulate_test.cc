#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <future>
#include <mutex>
#include <set>
#include <shared_mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <gtest/gtest.h>

#include <fiberio/fiberio.h>
#include <fiberio/testing.h>

#include "support/expect.h"
#include "support/scale.h"

namespace fiberio::test {
namespace {

using namespace std::chrono_literals;
using testing::explore;
using testing::simulate;

// The body is a void function here, so that it can use ASSERT.
absl::Status explore_void(int runs, absl::FunctionRef<void()> body) {
  return explore(runs, [&] {
    body();
    return absl::OkStatus();
  });
}

absl::Status pass() { return absl::OkStatus(); }

// Counts the frames that have been entered and not unwound.
class Frames {
 public:
  auto enter() {
    ++open_;
    return absl::Cleanup([this] { --open_; });
  }
  [[nodiscard]] int open() const { return open_; }

 private:
  int open_ = 0;
};

// Uses all that keeps state in a runtime, and writes down everything that it sees.
std::string busy_history() {
  std::string history;
  const auto note = [&](const auto&... what) {
    absl::StrAppend(&history, what..., "@", now().time_since_epoch().count(), " ");
  };
  Channel<int> left(1);
  Channel<int> right(0);
  Mutex mutex;
  auto [near, far] = MemoryStream::pair();
  const Timer ticker = call_every(Runtime::current(), 1ms, [&] { note("tick"); });
  WaitGroup posted(1);
  EXPECT_OK(post(Runtime::current(), 0, [&] {
    note("post");
    posted.done();
  }));
  EXPECT_OK(with_scope([&](Scope& scope) {
    for (int index = 0; index < 4; ++index) {
      scope.spawn([&, index] {
        const Pin pin;
        const Timeout timeout(1h);
        this_fiber::yield();
        EXPECT_OK(this_fiber::sleep_for(1ms * testing::random_below(3)));
        const std::lock_guard lock(mutex);
        note("lock", index);
        return (index % 2 == 0 ? left : right).send(index);
      });
    }
    scope.spawn({.worker = 0}, [&] { return near.write_all("a message"); });
    for (int count = 0; count < 4; ++count) {
      const auto got = [&](absl::StatusOr<int> item) { note("got", *item); };
      EXPECT_OK(select(on_receive(left, got), on_receive(right, got)));
    }
    char buffer[16];
    note("read", far.read(buffer).value());
  }));
  EXPECT_OK(posted.wait());
  return history;
}

TEST(Simulate, RepeatsAloneWhatExploreSawForEachSeed) {
  std::vector<std::string> explored;
  ASSERT_OK(explore_void(scaled(300), [&] { explored.push_back(busy_history()); }));
  for (std::size_t seed = explored.size(); seed > 0; --seed) {
    EXPECT_OK(simulate(seed, [&] {
      EXPECT_EQ(testing::current_seed(), seed);
      EXPECT_EQ(busy_history(), explored[seed - 1]) << "seed " << seed;
      return pass();
    }));
  }
  EXPECT_GT(std::set(explored.begin(), explored.end()).size(), explored.size() * 9 / 10);
}

TEST(Simulate, ThreadsEachRunTheirOwn) {
  const auto history_of = [](std::string& result) {
    EXPECT_OK(explore_void(20, [&] { result += busy_history(); }));
  };
  std::string theirs;
  std::string ours;
  std::jthread other([&] { history_of(theirs); });
  history_of(ours);
  other.join();
  EXPECT_EQ(theirs, ours);
}

TEST(Simulate, TheClockJumpsExactlyToEachDeadline) {
  EXPECT_OK(explore_void(10, [] {
    const TimePoint start = now();
    EXPECT_OK(this_fiber::sleep_for(24h * 365));
    const Timeout timeout(1h);
    EXPECT_TIMED_OUT(Event().wait());
    EXPECT_EQ(now() - start, (24h * 365) + 1h);
  }));
}

TEST(Simulate, TimersOfOneInstantFireInEveryOrder) {
  std::set<std::string> orders;
  EXPECT_OK(explore_void(200, [&] {
    std::string order;
    const Timer first = call_after(Runtime::current(), 1s, [&] { order += 'a'; });
    const Timer second = call_after(Runtime::current(), 1s, [&] { order += 'b'; });
    EXPECT_OK(this_fiber::sleep_for(1s));
    order += 'c';
    EXPECT_OK(this_fiber::sleep_for(1ns));
    orders.insert(order);
  }));
  EXPECT_EQ(orders.size(), 6);
}

TEST(Simulate, SelectsChoiceFollowsTheSeed) {
  std::set<std::size_t> choices;
  EXPECT_OK(explore_void(50, [&] {
    choices.insert(select(on_timer(now()), on_timer(now()), on_timer(now())).value());
  }));
  EXPECT_EQ(choices.size(), 3);
}

TEST(Simulate, AnotherFiberMayRunInEveryOperationThatNeverWaits) {
  struct Things {
    Mutex mutex;
    SharedMutex shared;
    Event event;
    ConditionVariable condition;
    Semaphore semaphore{0};
    WaitGroup group{1};
    Channel<int> channel{1};
    Promise<int> promise;
    Timer timer = call_after(Runtime::current(), 1h, [] {});
    Timeout timeout{1h};
    Fiber<> fiber = spawn([] {});
  };
  const std::vector<void (*)(Things&)> operations = {
      [](Things& each) { each.mutex.unlock(); },
      [](Things& each) { std::ignore = each.mutex.try_lock(); },
      [](Things& each) { std::ignore = each.shared.try_lock_shared(); },
      [](Things& each) { each.event.set(); },
      [](Things& each) { std::ignore = each.event.is_set(); },
      [](Things& each) { each.condition.notify_one(); },
      [](Things& each) { each.condition.notify_all(); },
      [](Things& each) { each.semaphore.release(); },
      [](Things& each) { std::ignore = each.semaphore.try_acquire(); },
      [](Things& each) { each.group.done(); },
      [](Things& each) { each.channel.try_send(1).IgnoreError(); },
      [](Things& each) { each.channel.close(); },
      [](Things& each) { each.promise.set_value(1); },
      [](Things& each) { each.timer.cancel(); },
      [](Things& each) { each.timeout.reset(1h); },
      [](Things& each) { each.fiber.cancel(); },
      [](Things&) { spawn([] {}).detach(); },
      [](Things&) {
        const Pin pin;
        Event().set();
      },
  };
  for (std::size_t index = 0; index < operations.size(); ++index) {
    const absl::Status status = explore(1000, [&] {
      Things things;
      things.mutex.lock();
      bool inside = false;
      auto witness = spawn([&] { return inside; });
      inside = true;
      operations[index](things);
      inside = false;
      return witness.join() ? absl::InternalError("seen") : pass();
    });
    EXPECT_CODE(status, kInternal) << "operation " << index;
  }
}

TEST(Simulate, AnItemMaySignalUnderItsChannelsLock) {
  struct Noisy {
    ~Noisy() { event->set(); }
    Event* event;
  };
  EXPECT_OK(explore_void(100, [] {
    Event event;
    Channel<Noisy> channel(1);
    auto sender = spawn([&] {
      for (int count = 0; count < 3; ++count) EXPECT_OK(channel.send({&event}));
    });
    EXPECT_OK(channel.receive());
    EXPECT_OK(select(on_receive(channel, [](const auto&) {})));
    while (!channel.try_receive().ok()) this_fiber::yield();
    sender.join();
  }));
}

TEST(Simulate, PostedFunctionsStillStartInOrder) {
  EXPECT_OK(explore_void(100, [] {
    std::string order;
    for (const char name : {'a', 'b', 'c'}) {
      EXPECT_OK(post(Runtime::current(), 0, [&order, name] { order += name; }));
    }
    EXPECT_OK(this_fiber::sleep_for(1s));
    EXPECT_EQ(order, "abc");
  }));
}

TEST(Simulate, AFiberThatSpinsStarvesNeitherTheOthersNorTheClock) {
  EXPECT_OK(explore_void(30, [] {
    Event ready;
    const auto setter = spawn([&] { ready.set(); });
    while (!ready.is_set()) continue;
  }));
  EXPECT_OK(explore_void(3, [] {
    bool woke = false;
    const auto sleeper = spawn([&] { woke = this_fiber::sleep_for(1h).ok(); });
    while (!woke) this_fiber::yield();
    for (const TimePoint end = now() + 1s; now() < end;) this_fiber::yield();
  }));
}

TEST(Simulate, WhatTheBodyLeavesBehindIsCancelledAndDropped) {
  Frames frames;
  int ticks = 0;
  EXPECT_OK(explore_void(50, [&] {
    call_every(Runtime::current(), 1s, [&] { ++ticks; }).detach();
    call_after(Runtime::current(), 1h, [] { ADD_FAILURE(); }).detach();
    spawn([&] {
      const auto frame = frames.enter();
      EXPECT_CANCELLED(Event().wait());
    }).detach();
    EXPECT_OK(this_fiber::sleep_for(2500ms));
  }));
  EXPECT_EQ(frames.open(), 0);
  EXPECT_EQ(ticks, 100);
}

TEST(Simulate, AnExceptionFromTheBodyBecomesItsStatus) {
  const absl::Status thrown = simulate(1, []() -> absl::Status { throw std::range_error("oops"); });
  EXPECT_EQ(thrown, absl::UnknownError("the body threw: oops"));
  const absl::Status missing = absl::NotFoundError("no key");
  EXPECT_EQ(
      simulate(1, [&] { return absl::StatusOr<Pipe>(missing).value().reader.shutdown_write(); }),
      missing);
}

TEST(Deadlock, SaysWhoWaitsForWhatAndUnwinds) {
  Frames frames;
  const absl::Status status = simulate(1, [&] {
    const auto frame = frames.enter();
    Channel<int> channel(0);
    return spawn({.name = "reader"}, [&] { return channel.receive().status(); }).join();
  });
  EXPECT_EQ(status, absl::AbortedError("deadlock: every fiber waits:\n"
                                       "  #1 \"main\": join #2 \"reader\"\n"
                                       "  #2 \"reader\": receive from a Channel"));
  EXPECT_EQ(frames.open(), 0);
}

template <class Lock>
void expect_inversions_to_be_unwound() {
  int deadlocks = 0;
  for (int seed = 0; seed < 60; ++seed) {
    Frames frames;
    const absl::Status status = simulate(seed, [&] {
      Lock locks[3];
      int inside = 0;
      return with_scope([&](Scope& scope) {
        for (int index = 0; index < 4; ++index) {
          scope.spawn([&, index] {
            const auto frame = frames.enter();
            const std::lock_guard outer(locks[index % 2]);
            const std::lock_guard inner(locks[1 - (index % 2)]);
            EXPECT_EQ(++inside, 1);
            this_fiber::yield();
            --inside;
          });
        }
      });
    });
    EXPECT_EQ(frames.open(), 0);
    if (status.ok()) continue;
    ++deadlocks;
    EXPECT_CODE(status, kAborted);
    EXPECT_MENTIONS(status, "Mutex, held by #");
  }
  EXPECT_GT(deadlocks, 0);
}

TEST(Deadlock, LocksAreUnwoundWithoutLettingTwoIn) {
  expect_inversions_to_be_unwound<Mutex>();
  expect_inversions_to_be_unwound<SharedMutex>();
}

TEST(Deadlock, DetachedFibersUnwindBeforeTheLocalsThatTheyUse) {
  for (int seed = 0; seed < 30; ++seed) {
    const absl::Status status = simulate(seed, [] {
      Mutex mutex;
      Event never;
      WaitGroup group(2);
      const std::lock_guard held(mutex);
      spawn([&] {
        never.wait().IgnoreError();
        group.done();
      }).detach();
      spawn([&] {
        const std::lock_guard stuck(mutex);
        group.done();
      }).detach();
      return group.wait();
    });
    EXPECT_MENTIONS(status, "#3: lock a Mutex, held by #1");
  }
}

TEST(Deadlock, AShieldedWaitIsEndedToo) {
  absl::Status waited;
  const auto wait_shielded = [&] {
    const Shield shield;
    return waited = Event().wait();
  };
  EXPECT_CODE(simulate(1, wait_shielded), kAborted);
  EXPECT_CANCELLED(waited);

  const absl::Status left_behind = simulate(1, [&] {
    spawn(wait_shielded).detach();
    return pass();
  });
  EXPECT_CODE(left_behind, kAborted);
  EXPECT_MENTIONS(left_behind, "after the body returned");
}

void deadlock_in_a_destructor() {
  const absl::Status status = simulate(1, [] {
    Mutex mutex;
    const std::lock_guard held(mutex);
    spawn([&] { const absl::Cleanup lock = [&] { const std::lock_guard stuck(mutex); }; }).join();
    return pass();
  });
  EXPECT_CODE(status, kAborted);
  EXPECT_MENTIONS(status, "could not be unwound");
  EXPECT_OK(explore_void(10, [] { busy_history(); }));
}

TEST(DeadlockDeathTest, FibersThatCannotUnwindAreLeakedAndTheProcessGoesOn) {
  EXPECT_PASSES_IN_CHILD(deadlock_in_a_destructor());
}

TEST(StepLimit, EndsALivelockOrEndlessTimeAndUnwinds) {
  const std::vector<void (*)()> endless = {
      [] {
        for (;;) this_fiber::yield();
      },
      [] {
        for (;;) this_fiber::sleep_for(1h).IgnoreError();
      },
      [] {
        for (const Shield shield;;) this_fiber::sleep_for(1h).IgnoreError();
      },
      [] {
        for (Mutex mutex;;) const std::lock_guard lock(mutex);
      },
      [] {
        const Timer timer = call_every(Runtime::current(), 1s, [] {});
        Event().wait().IgnoreError();
      },
  };
  for (const auto body : endless) {
    Frames frames;
    const absl::Status status = simulate(1, {.max_steps = 1000}, [&] {
      const auto frame = frames.enter();
      spawn({.name = "endless"}, body).join();
      return pass();
    });
    EXPECT_CODE(status, kResourceExhausted);
    EXPECT_MENTIONS(status, "1000 steps");
    EXPECT_MENTIONS(status, "\"endless\": ");
    EXPECT_EQ(frames.open(), 0);
  }
}

TEST(Refusal, NamesTheOperationAndUnwinds) {
  Runtime other({.workers = 1});
  Pipe pipe = make_pipe().value();
  const int fd = pipe.reader.fd();
  char buffer[1];
  const std::vector<std::pair<std::string, std::function<void()>>> operations = {
      {"a Unix socket", [] { std::ignore = UnixListener::bind("@never-made"); }},
      {"pair of sockets", [] { std::ignore = UnixStream::pair(); }},
      {"make_pipe", [] { std::ignore = make_pipe(); }},
      {"adopting a real", [&] { std::ignore = TcpStream::adopt(fd); }},
      {"signals", [] { std::ignore = wait_for_signal({SIGUSR1}); }},
      {"I/O on a real", [&] { std::ignore = pipe.reader.read(buffer); }},
      {"I/O on a real", [&] { std::ignore = pipe.writer.write_all("x"); }},
      {"wait_readable", [&] { std::ignore = wait_readable(fd); }},
      {"select on a real descriptor", [&] { std::ignore = select(on_readable(fd)); }},
      {"add_event",
       [&] {
         std::ignore = add_event(Runtime::current(), fd, Interest::read, [](const auto&) {});
       }},
      {"another Runtime", [] { const Runtime third; }},
      {"spawning on another", [&] { other.run([] { ADD_FAILURE(); }); }},
      {"timer on another", [&] { std::ignore = call_after(other, 1s, [] {}); }},
      {"posting to another", [&] { std::ignore = post(other, 0, [] {}); }},
  };
  for (const auto& [name, operation] : operations) {
    Frames frames;
    const absl::Status status = simulate(1, [&] {
      const auto frame = frames.enter();
      const auto bystander = spawn([] { return Event().wait(); });
      spawn(operation).join();
      return pass();
    });
    EXPECT_CODE(status, kFailedPrecondition) << name;
    EXPECT_MENTIONS(status, name);
    EXPECT_EQ(frames.open(), 0);
  }
}

TEST(Refusal, AWakeupFromAnotherThreadFailsTheRun) {
  const absl::Status status = simulate(1, [] {
    Event event;
    auto waiter = spawn([&] { return event.wait(); });
    EXPECT_OK(this_fiber::sleep_for(1s));
    std::thread([&] { event.set(); }).join();
    return waiter.join();
  });
  EXPECT_CODE(status, kFailedPrecondition);
  EXPECT_MENTIONS(status, "another thread");
}

TEST(Refusal, SimulateNeedsAPlainThread) {
  EXPECT_MENTIONS(simulate(1, [] { return explore(1, pass); }), "already in a simulation");
  Runtime runtime({.workers = 1, .use_caller = true});
  EXPECT_CODE(runtime.run([] { return simulate(1, pass); }), kFailedPrecondition);
  EXPECT_OK(simulate(1, pass));
}

TEST(Explore, RejectsBadArguments) {
  EXPECT_MENTIONS(explore(0, pass), "runs is 0");
  EXPECT_CODE(explore(-1, pass), kInvalidArgument);
  EXPECT_MENTIONS(explore(1, {.max_steps = 0}, pass), "max_steps is 0");
  EXPECT_MENTIONS(simulate(1, {.streams = {.longest_delay = -1s}}, pass), "longest_delay");
  EXPECT_MENTIONS(simulate(1, {.streams = {.reset_chance = 1.5}}, pass), "reset_chance is 1.5");
  EXPECT_MENTIONS(simulate(1, {.longest_thread_wait = 0s}, pass), "at least 1 ms");
}

TEST(Explore, NamesTheFirstFailingSeedAndTheEnvironmentReplaysIt) {
  std::vector<std::uint64_t> seeds;
  const auto body = [&] {
    seeds.push_back(testing::current_seed());
    return seeds.back() >= 3 ? absl::DataLossError("lost") : pass();
  };
  const absl::Status expected =
      absl::DataLossError("seed 3 fails (replay it with FIBERIO_SEED=3): lost");
  EXPECT_EQ(explore(10, body), expected);

  const absl::Cleanup unset = [] { unsetenv("FIBERIO_SEED"); };
  const auto replay = [&](const char* text) {
    setenv("FIBERIO_SEED", text, 1);
    return explore(2, body);
  };
  EXPECT_EQ(replay(" 3\r\n"), expected);
  EXPECT_OK(replay("0"));
  EXPECT_OK(replay(" "));
  for (const char* text : {"three", "-1", "3 4", "18446744073709551616"}) {
    EXPECT_MENTIONS(replay(text), absl::StrCat("FIBERIO_SEED is \"", text, "\""));
  }
  EXPECT_EQ(seeds, (std::vector<std::uint64_t>{1, 2, 3, 3, 0, 1, 2}));
}

TEST(ExploreDeathTest, AFailedAssertionOrAnAbortLeadsToItsSeed) {
  const auto fail_an_assertion = [] {
    std::cerr << explore_void(10, [] { EXPECT_LT(testing::current_seed(), 4); });
    _exit(0);
  };
  EXPECT_EXIT(fail_an_assertion(), ::testing::ExitedWithCode(0), "FIBERIO_SEED=4.*an assertion");

  const auto misuse = [] {
    if (testing::current_seed() == 7) WaitGroup().done();
  };
  EXPECT_DEATH(explore_void(10, misuse).IgnoreError(), "goes negative.*FIBERIO_SEED=7");
  const auto throw_unjoined = [] { spawn([] { throw std::range_error("oops"); }).detach(); };
  EXPECT_DEATH(explore_void(10, throw_unjoined).IgnoreError(), "oops.*FIBERIO_SEED=1");
  EXPECT_DEATH(testing::random_below(2), "outside a simulation");
}

// Keeps the thread waiting up to 20 s, in so many parts, for what only a fiber can do.
void wait_for_a_fiber(int parts) {
  const auto body = [parts] {
    std::promise<void> promise;
    const auto setter = spawn([&] {
      this_fiber::sleep_for(1h).IgnoreError();
      promise.set_value();
    });
    const std::future<void> future = promise.get_future();
    for (int part = 0; part < parts && this_fiber::check().ok(); ++part)
      future.wait_for(20'000ms / parts);
    return pass();
  };
  simulate(3, {.longest_thread_wait = 100ms}, body).IgnoreError();
}

TEST(ThreadWaitDeathTest, AWaitThatOnlyAFiberCouldEndAbortsWithTheSeed) {
  for (const int parts : {1, 4'000})
    EXPECT_DEATH(wait_for_a_fiber(parts), "waited for 100 ms on a std::mutex.*FIBERIO_SEED=3");
}

TEST(ThreadWaitDeathTest, ItAbortsThoughYieldsBetweenTheWaitsMoveTheClock) {
  const auto spin_and_wait = [] {
    for (const TimePoint start = now(); now() == start;) this_fiber::yield();
    std::promise<void> never;
    const std::future<void> future = never.get_future();
    for (int part = 0; part < 4'000; ++part) {
      future.wait_for(5ms);
      this_fiber::yield();
    }
    return pass();
  };
  EXPECT_DEATH(simulate(3, {.longest_thread_wait = 100ms}, spin_and_wait).IgnoreError(),
               "waited for 100 ms");
}

TEST(ThreadWaitDeathTest, ItAbortsThoughTheSignalIsBlockedAndIgnored) {
  const auto ignore_and_wait = [] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    std::signal(SIGABRT, SIG_IGN);
    wait_for_a_fiber(1);
  };
  EXPECT_DEATH(ignore_and_wait(), "FIBERIO_SEED=3");
}

TEST(ThreadWaitDeathTest, AChildThatTheBodyForksCanLeaveTheSimulation) {
  if (kSanitized) GTEST_SKIP() << "sanitizers cannot follow a child that was forked beside threads";
  pid_t child = -1;
  const absl::Status status = simulate(1, [&] {
    child = fork();
    if (child == 0) std::thread([] {}).join();  // It takes the place of the parent's alarm.
    return pass();
  });
  if (child == 0) _exit(status.ok() ? 0 : 1);
  int ending = -1;
  ASSERT_EQ(waitpid(child, &ending, 0), child);
  EXPECT_EQ(ending, 0);
}

TEST(ThreadWait, ShortWaitsAndOtherBlockingCallsAreLeftAlone) {
  const auto body = [] {
    std::promise<void> never;
    const std::future<void> future = never.get_future();
    for (int wait = 0; wait < 20; ++wait) {
      future.wait_for(25ms);
      this_fiber::sleep_for(1ms).IgnoreError();
    }
    std::this_thread::sleep_for(500ms);
    return pass();
  };
  EXPECT_OK(simulate(1, {.longest_thread_wait = 300ms}, body));
  EXPECT_OK(simulate(1, {.longest_thread_wait = std::chrono::hours::max()}, pass));
}

}  // namespace
}  // namespace fiberio::test
