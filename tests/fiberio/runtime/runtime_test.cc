#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <set>
#include <stdexcept>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

#include <absl/cleanup/cleanup.h>

#include <fiberio/hooks.h>

#include "runtime/cpu_count.h"
#include "support/behaviour.h"
#include "support/descriptors.h"
#include "support/waits.h"

namespace fiberio::test {
namespace {

FIBERIO_BEHAVIOUR_SUITE(RuntimeTest);

TEST_P(RuntimeTest, EachWorkerIsAThreadOfItsOwn) {
  EXPECT_EQ(runtime().workers(), workers());
  std::set<pid_t> seen = {gettid()};
  for (int i = 0; i < workers(); ++i) seen.insert(runtime().spawn({.worker = i}, gettid).join());
  EXPECT_EQ(std::ssize(seen), workers() + 1);
}

TEST_P(RuntimeTest, RunLeavesOtherFibersRunning) {
  Event go;
  Fiber<absl::Status> other = runtime().run([&] { return spawn([&] { return go.wait(); }); });
  go.set();
  EXPECT_OK(other.join());
}

// Sleeps, then leaves the rest to a detached successor.
void relay(std::atomic<int>& legs_left) {
  EXPECT_OK(this_fiber::sleep_for(50us));
  if (--legs_left > 0) spawn([&] { relay(legs_left); }).detach();
}

TEST_P(RuntimeTest, DrainWaitsForFibersSpawnedMeanwhileAndMayBeRepeated) {
  EXPECT_OK(runtime().drain());
  for (int round = 0; round < 3; ++round) {
    std::atomic<int> legs_left = 20;
    runtime().spawn([&] { relay(legs_left); }).detach();
    EXPECT_OK(runtime().drain());
    EXPECT_EQ(legs_left, 0);
  }
}

TEST_P(RuntimeTest, DrainNeverReturnsWhileAFiberHopsBetweenWorkers) {
  for (int round = 0; round < scaled(500); ++round) {
    bool arrived = false;
    const auto hop = [&] {
      spawn({.worker = round % workers()}, [&] { arrived = true; }).detach();
    };
    runtime().spawn({.worker = round / 8 % workers()}, hop).detach();
    EXPECT_OK(runtime().drain());
    ASSERT_TRUE(arrived);
  }
}

TEST_P(RuntimeTest, ThreadsAndForeignFibersMayDrainAtOnce) {
  Runtime other({.workers = 1});
  Event go;
  bool ended = false;
  runtime().spawn([&] { ended = go.wait().ok(); }).detach();
  const auto drain = [&] {
    EXPECT_OK(runtime().drain());
    EXPECT_TRUE(ended);
  };
  Fiber<> fiber = other.spawn(drain);
  const std::jthread thread(drain);
  settle();
  go.set();
  fiber.join();
}

TEST_P(RuntimeTest, AnInterruptedDrainLeavesTheFibersAlone) {
  Event go;
  Fiber<absl::Status> fiber = runtime().spawn([&] { return go.wait(); });
  {
    const Timeout timeout(1ms);
    EXPECT_TIMED_OUT(runtime().drain());
  }
  go.set();
  EXPECT_OK(fiber.join());
}

TEST_P(RuntimeTest, DestructionCancelsAndUnwindsEachKindOfWait) {
  std::atomic<std::size_t> unwound = 0;
  for (const Wait& wait : endless_waits()) {
    const auto body = [&] {
      const absl::Cleanup count = [&] { ++unwound; };
      EXPECT_CANCELLED(wait.run()) << wait.name;
    };
    runtime().spawn(body).detach();
  }
  settle();
  destroy_runtime();
  EXPECT_EQ(unwound, endless_waits().size());
}

TEST_P(RuntimeTest, DestructionRunsFibersThatHaveNotStarted) {
  std::atomic<int> cancelled = 0;
  for (int i = 0; i < scaled(1000); ++i) {
    runtime().spawn([&] { cancelled += absl::IsCancelled(sleep_for_ever()) ? 1 : 0; }).detach();
  }
  destroy_runtime();
  EXPECT_EQ(cancelled, scaled(1000));
}

TEST_P(RuntimeTest, DestructionCancelsFibersSpawnedMeanwhile) {
  absl::Status late;
  const auto body = [&] {
    EXPECT_CANCELLED(sleep_for_ever());
    spawn([&] { late = sleep_for_ever(); }).detach();
  };
  runtime().spawn(body).detach();
  destroy_runtime();
  EXPECT_CANCELLED(late);
}

TEST_P(RuntimeTest, DestructionWaitsForShieldedCleanUpEvenWhenItsCallerHasTimedOut) {
  bool cleaned_up = false;
  const auto body = [&] {
    EXPECT_CANCELLED(sleep_for_ever());
    const Shield shield;
    StreamPair pair = StreamPair::connect();
    cleaned_up = this_fiber::sleep_for(1ms).ok() && pair.client.write_all("goodbye").ok();
  };
  runtime().spawn(body).detach();
  const Timeout timeout(0s);
  destroy_runtime();
  EXPECT_TRUE(cleaned_up);
}

TEST_P(RuntimeTest, DestroyingOneRuntimeLeavesAnotherAlone) {
  Event go;
  Fiber<absl::Status> survivor = runtime().spawn([&] { return go.wait(); });
  {
    Runtime other(options());
    other.spawn([&] { EXPECT_CANCELLED(go.wait()); }).detach();
    settle();
  }
  go.set();
  EXPECT_OK(survivor.join());
}

TEST_P(RuntimeTest, ARuntimeMayLiveInsideAFiberOfAnother) {
  const auto host = [] { return Runtime(options()).run([] { return 3; }); };
  EXPECT_EQ(runtime().run(host), 3);
}

TEST_P(RuntimeTest, ItsDescriptorsAreCloseOnExec) {
  const std::set<int> before = open_descriptors();
  EXPECT_OK(runtime().run([] { return this_fiber::sleep_for(100us); }));
  const std::set<int> after = open_descriptors();
  EXPECT_GT(after.size(), before.size());
  for (const int fd : after) EXPECT_TRUE(before.contains(fd) || fcntl(fd, F_GETFD) == FD_CLOEXEC);
}

// Sanitizers start a thread of their own along with the program's first.
std::set<pid_t> threads_after_warming_up() {
  std::thread([] {}).join();
  return threads();
}

int threads_started_since(const std::set<pid_t>& before) {
  const auto is_new = [&](pid_t thread) { return !before.contains(thread); };
  return static_cast<int>(std::ranges::count_if(threads(), is_new));
}

TEST_P(RuntimeTest, DestructionEndsItsThreads) {
  const auto before = threads_after_warming_up();
  runtime();
  EXPECT_EQ(threads_started_since(before), workers() + 1);  // And the monitor.
  destroy_runtime();
  // /proc lists a thread for a moment after it has been joined.
  EXPECT_TRUE(eventually([&] { return threads_started_since(before) == 0; }));
}

class UseCallerTest : public Behaviour {
 protected:
  static RuntimeOptions with_caller() {
    RuntimeOptions result = options();
    result.use_caller = true;
    return result;
  }
};
INSTANTIATE_TEST_SUITE_P(, UseCallerTest, ::testing::ValuesIn(configs({1, 2, 8})),
                         ::testing::PrintToStringParamName());

TEST_P(UseCallerTest, TheCallerIsWorkerZeroAndOnlyTheOthersGetThreads) {
  const auto before = threads_after_warming_up();
  Runtime own(with_caller());
  for (int i = 0; i < workers(); ++i) {
    EXPECT_EQ(own.spawn({.worker = i}, gettid).join() == gettid(), i == 0);
  }
  const int monitors = workers() > 1 ? 1 : 0;
  EXPECT_EQ(threads_started_since(before), workers() - 1 + monitors);
}

TEST_P(UseCallerTest, WorkerZeroRunsInDrainAndInTheDestructorButNotBetweenWaits) {
  int ran = 0;
  {
    Runtime own(with_caller());
    own.spawn({.worker = 0}, [&] { ++ran; }).detach();
    settle();
    EXPECT_EQ(ran, 0);
    EXPECT_OK(own.drain());
    EXPECT_EQ(ran, 1);
    own.spawn({.worker = 0}, [&] { ran += absl::IsCancelled(sleep_for_ever()) ? 1 : 0; }).detach();
  }
  EXPECT_EQ(ran, 2);
}

TEST_P(UseCallerTest, TheCallerRunsFibersWhileItWaitsOnASocket) {
  StreamPair pair = StreamPair::connect();
  Runtime own(with_caller());
  const Fiber<> echo = own.spawn({.worker = 0}, [&] {
    EXPECT_OK(this_fiber::sleep_for(100us));
    EXPECT_OK(pair.server.write_all(read_some(pair.server).value()));
  });
  EXPECT_OK(pair.client.write_all("ping"));
  EXPECT_EQ(read_some(pair.client).value(), "ping");
}

TEST_P(UseCallerTest, TheCallerRunsFibersWhileItSleepsOrYields) {
  Runtime own(with_caller());
  bool ran = false;
  own.spawn({.worker = 0}, [&] { ran = true; }).detach();
  const TimePoint time = now() + 2ms;
  EXPECT_OK(this_fiber::sleep_until(time));
  EXPECT_GE(now(), time);
  EXPECT_TRUE(std::exchange(ran, false));

  own.spawn({.worker = 0}, [&] { ran = true; }).detach();
  while (!ran) this_fiber::yield();
}

TEST_P(UseCallerTest, ABusyFiberDoesNotKeepTheCallerFromItsTimeout) {
  Runtime own(with_caller());
  const Fiber<> busy = own.spawn({.worker = 0}, [] {
    while (this_fiber::check().ok()) this_fiber::yield();
  });
  for (const Wait& wait : endless_waits()) {
    const Timeout timeout(1ms);
    EXPECT_TIMED_OUT(wait.run()) << wait.name;
  }
}

TEST_P(UseCallerTest, TheCallersTimeoutDoesNotBindTheFibersThatItRuns) {
  Runtime own(with_caller());
  Fiber<TimePoint> fiber = own.spawn({.worker = 0}, this_fiber::deadline);
  const Timeout timeout(1h);
  EXPECT_EQ(fiber.join(), TimePoint::max());
}

TEST_P(UseCallerTest, AnotherThreadWakesTheCallerAndGivesItWork) {
  Runtime own(with_caller());
  Event done;
  const pid_t caller = gettid();
  const std::jthread thread([&] {
    settle();
    EXPECT_EQ(own.spawn({.worker = 0}, gettid).join(), caller);
    done.set();
  });
  EXPECT_OK(done.wait());
}

TEST_P(UseCallerTest, OneThreadDrivesTwoRuntimes) {
  auto first = std::make_unique<Runtime>(with_caller());
  Runtime second(with_caller());
  const Pipe pipe;
  auto reader = first->spawn({.worker = 0}, [&] { return wait_readable(pipe.reader.get()); });
  auto writer = second.spawn({.worker = 0}, [&] {
    EXPECT_OK(this_fiber::sleep_for(1ms));
    pipe.put();
    return first->spawn({.worker = 0}, [] { return &Runtime::current(); }).join();
  });
  EXPECT_OK(reader.join());
  EXPECT_EQ(writer.join(), first.get());

  first.reset();
  EXPECT_EQ(second.spawn({.worker = 0}, gettid).join(), gettid());
}

std::string refusal_of(RuntimeOptions options) {
  return what_is_thrown<std::invalid_argument>([&] { const Runtime runtime(std::move(options)); });
}

TEST(OptionsTest, ByDefaultThereIsAWorkerForEachUsableProcessor) {
  EXPECT_EQ(Runtime().workers(), detail::usable_cpus());
}

TEST(OptionsTest, ABadRuntimeOptionIsRefusedByName) {
  EXPECT_MENTIONS(refusal_of({.workers = -1}), "workers");
  EXPECT_MENTIONS(refusal_of({.workers = kMaxWorkers + 1}), "workers");
  EXPECT_MENTIONS(refusal_of({.policy = nullptr}), "policy");
  EXPECT_MENTIONS(refusal_of({.sqpoll = true}), "backend is not io_uring");
  for (const std::size_t size : {std::size_t{0}, kMinStackSize - 1, kMaxStackSize + 1, SIZE_MAX}) {
    EXPECT_MENTIONS(refusal_of({.stack_size = size}), "stack_size");
  }
}

TEST(OptionsTest, AskingForHooksThatAreNotLinkedNamesTheTarget) {
  EXPECT_MENTIONS(refusal_of({.hooks = true}), "fiberio::hooks");
  Runtime runtime({.workers = 1});
  const auto for_a_fiber = [&] { runtime.spawn({.hooks = true}, [] {}).join(); };
  const auto for_a_block = [&] { runtime.run([] { const hooks::On on; }); };
  EXPECT_MENTIONS(what_is_thrown<std::invalid_argument>(for_a_fiber), "fiberio::hooks");
  EXPECT_MENTIONS(what_is_thrown<std::invalid_argument>(for_a_block), "fiberio::hooks");
  runtime.spawn({.hooks = false}, [] { const hooks::Off off; }).join();
}

TEST(OptionsTest, AFiberCannotBeTheCaller) {
  const auto nest = [] { return refusal_of({.workers = 1, .use_caller = true}); };
  EXPECT_MENTIONS(Runtime({.workers = 1}).run(nest), "use_caller");
}

TEST(OptionsTest, ABadSpawnOptionIsRefusedByNameAndLeavesTheBodyIntact) {
  Runtime runtime({.workers = 2});
  auto body = [box = std::make_unique<int>(5)] { return box != nullptr; };
  const auto refusal = [&](const SpawnOptions& options) {
    return what_is_thrown<std::invalid_argument>(
        [&] { runtime.spawn(options, std::move(body)).detach(); });
  };
  for (const int worker : {-1, 2, 65536}) EXPECT_MENTIONS(refusal({.worker = worker}), "worker");
  for (const std::size_t size : {std::size_t{1}, kMinStackSize - 1, kMaxStackSize + 1, SIZE_MAX}) {
    EXPECT_MENTIONS(refusal({.stack_size = size}), "stack_size");
  }
  EXPECT_MENTIONS(refusal({.fd = -2}), "fd");
  EXPECT_TRUE(runtime.run(std::move(body)));
  EXPECT_OK(runtime.drain());
}

TEST_P(RuntimeTest, TheDescriptorHintNeedNotBeOpen) {
  for (const int fd : {-1, 0, 1'000'000, INT_MAX}) {
    EXPECT_EQ(runtime().spawn({.fd = fd}, [fd] { return fd; }).join(), fd);
  }
}

TEST(OptionsTest, RunningOutOfDescriptorsThrowsAndLeavesNothingBehind) {
  rlimit original = {};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &original), 0);
  const absl::Cleanup restore = [&] { setrlimit(RLIMIT_NOFILE, &original); };
  rlimit few = original;
  few.rlim_cur = open_descriptors().size() + 8;
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &few), 0);
  const auto construct = [] { const Runtime runtime({.workers = 64}); };
  EXPECT_MENTIONS(what_is_thrown<std::system_error>(construct), "Too many open files");
}

// Pointers and std::functions can be empty. `Kind` makes the type from a signature.
template <template <class> class Kind>
void expect_empty_callables_to_be_refused() {
  const Kind<void()> none = nullptr;
  const Kind<void(absl::Status)> no_reporter = nullptr;
  const auto expect_refusal = [](auto call) {
    EXPECT_MENTIONS(what_is_thrown<std::invalid_argument>([&] { (void)call(); }), "is empty");
  };
  Runtime runtime({.workers = 1});
  expect_refusal([&] { return runtime.spawn(none); });
  expect_refusal([&] { return offload(none); });
  expect_refusal([&] { return offload([] {}, none); });
  expect_refusal([&] { return call_after(runtime, 1h, none); });
  expect_refusal([&] { return Coroutine(none); });
  expect_refusal([&] { return Generator<int>(Kind<void(Generator<int>::Yield&)>()); });
  expect_refusal([&] { return FiberLocal<int>(Kind<int()>()); });
  EXPECT_CODE(post(runtime, 0, none), kInvalidArgument);
  EXPECT_CODE(add_event(runtime, 0, Interest::read, no_reporter), kInvalidArgument);
  EXPECT_CODE(Watcher::create(runtime, 0, {.on_read = none}), kInvalidArgument);
  EXPECT_FALSE(ServeOptions{.on_error = no_reporter}.on_error);
  runtime.run([&] {
    expect_refusal([&] { return with_scope(Kind<void(Scope&)>()); });
    expect_refusal([&] { return with_scope([&](Scope& scope) { scope.spawn(none); }); });
    expect_refusal([&] { return with_scope([](Scope& /*scope*/) {}, no_reporter); });
    TcpListener listener = TcpListener::bind("127.0.0.1:0").value();
    EXPECT_CODE(serve(listener, Kind<void(TcpStream&)>()), kInvalidArgument);
  });
}

TEST(EmptyCallableTest, ANullPointerOrAnEmptyFunctionIsRefusedWhereverItWouldBeKept) {
  expect_empty_callables_to_be_refused<std::add_pointer_t>();
  expect_empty_callables_to_be_refused<std::function>();
}

}  // namespace
}  // namespace fiberio::test
