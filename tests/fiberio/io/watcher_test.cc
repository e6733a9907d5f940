#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "support/behaviour.h"
#include "support/descriptors.h"
#include "support/refuse_syscall.h"

namespace fiberio::test {
namespace {

FIBERIO_SUITE_WITH_WORKERS(WatcherTest, 1, 3);

constexpr Interest kRead = Interest::read;
constexpr Interest kWrite = Interest::write;

std::int64_t switches_of_other_threads() {
  std::int64_t sum = 0;
  for (const pid_t thread : threads()) sum += thread == gettid() ? 0 : context_switches(thread);
  return sum;
}

struct Mode {
  bool edge = false;
  bool on_error = false;
  bool consume = false;  // on_read takes one byte.
};

constexpr std::array<Mode, 4> kModes = {{{.edge = false, .on_error = false, .consume = true},
                                         {.edge = false, .on_error = true, .consume = true},
                                         {.edge = true, .on_error = false, .consume = true},
                                         {.edge = true, .on_error = true, .consume = true}}};

// A watcher that counts its callbacks, and otherwise ignores them.
struct Counter {
  Counter(Runtime& runtime, int fd, Mode mode) {
    WatcherOptions options = {.on_write = [this] { ++writes; }, .edge_triggered = mode.edge};
    options.on_read = [this, fd, mode] {
      char byte = 0;
      if (mode.consume && read(fd, &byte, 1) == 1) ++bytes;
      ++reads;
    };
    if (mode.on_error) {
      options.on_error = [this](const absl::Status& status) {
        error = errno_of(status);
        bytes_before_error = bytes.load();
        ++errors;
      };
    }
    watcher = Watcher::create(runtime, fd, std::move(options)).value();
  }

  void enable(Interest interest) {
    EXPECT_OK(watcher.enable(interest));
    settle();
  }

  // Reads, writes and errors, once all is quiet.
  std::array<int, 3> settled() const {
    settle();
    return {reads, writes, errors};
  }

  std::atomic<int> reads = 0;
  std::atomic<int> writes = 0;
  std::atomic<int> errors = 0;
  std::atomic<int> bytes = 0;
  std::atomic<int> bytes_before_error = 0;
  std::atomic<int> error = 0;
  Watcher watcher;
};

std::array<int, 3> calls(int reads, int writes, int errors) { return {reads, writes, errors}; }

// Loopback delivers asynchronously, so settle alone might return before the packet arrives.
void await_reset(StreamPair& pair) {
  abort_connection(pair.client);
  EXPECT_OK(wait_readable(pair.server.fd()));
}

TEST_P(WatcherTest, ALevelWatcherIsCalledForAsLongAsThereIsDataAndItIsEnabled) {
  const Pipe pipe;
  Counter counter(runtime(), pipe.reader.get(), {.consume = true});
  for (int i = 0; i < 3; ++i) pipe.put();
  EXPECT_FALSE(counter.watcher.is_enabled(kRead));
  EXPECT_FALSE(counter.watcher.is_enabled(kWrite));
  EXPECT_EQ(counter.settled(), calls(0, 0, 0));
  counter.enable(kRead);
  EXPECT_TRUE(counter.watcher.is_enabled(kRead));
  EXPECT_EQ(counter.reads, 3);
  pipe.put();
  EXPECT_EQ(counter.settled(), calls(4, 0, 0));
  counter.watcher.disable(kRead);
  pipe.put();
  EXPECT_EQ(counter.settled(), calls(4, 0, 0));
  counter.enable(kRead);
  EXPECT_EQ(counter.reads, 5);
}

TEST_P(WatcherTest, AnEdgeWatcherIsCalledOnceForEachArrivalAndForWhatEnableFinds) {
  StreamPair pair = StreamPair::connect();
  const Pipe pipe;
  for (const auto [from, to] : {std::array{pipe.writer.get(), pipe.reader.get()},
                                std::array{pair.client.fd(), pair.server.fd()}}) {
    Counter counter(runtime(), to, {.edge = true});
    EXPECT_EQ(write(from, "ab", 2), 2);
    EXPECT_OK(wait_readable(to));
    counter.enable(kRead);
    EXPECT_EQ(counter.reads, 1);
    empty(to);
    EXPECT_EQ(write(from, "ab", 2), 2);
    EXPECT_OK(wait_readable(to));
    EXPECT_EQ(counter.settled(), calls(2, 0, 0));
    counter.watcher.disable(kRead);
    counter.enable(kRead);
    EXPECT_EQ(counter.reads, 3);
  }
}

TEST_P(WatcherTest, TheWriteCallbackComesWhenThereIsRoom) {
  for (const bool edge : {false, true}) {
    const Pipe pipe;
    const int fd = pipe.writer.get();
    std::atomic<int> writes = 0;
    const auto refill = [&] {
      fill(fd);
      ++writes;
    };
    Watcher watcher =
        Watcher::create(runtime(), fd, {.on_write = refill, .edge_triggered = edge}).value();
    EXPECT_OK(watcher.enable(kWrite));
    settle();
    EXPECT_EQ(writes, 1);
    std::array<char, 4096> block = {};
    EXPECT_GT(read(pipe.reader.get(), block.data(), block.size()), 0);
    settle();
    EXPECT_EQ(writes, 2);
  }
}

TEST_P(WatcherTest, CallbacksAreFibersOfTheNamedRuntimeThatMayWaitAndNeverOverlap) {
  StreamPair pair = StreamPair::connect();
  EXPECT_OK(pair.client.write_all("x"));
  Runtime& named = runtime();
  std::atomic<int> inside = 0;
  std::array<int, 2> counts = {};
  Event enough;
  const auto callback = [&](int side) {
    EXPECT_EQ(++inside, 1);
    EXPECT_EQ(&Runtime::current(), &named);
    EXPECT_OK(this_fiber::sleep_for(20us));
    ++counts[side];
    if (counts[0] >= 10 && counts[1] >= 10) enough.set();
    --inside;
  };
  Watcher watcher =
      Watcher::create(named, pair.server.fd(),
                      {.on_read = [&] { callback(0); }, .on_write = [&] { callback(1); }})
          .value();
  EXPECT_OK(watcher.enable(kRead));
  for (int i = 0; i < 100; ++i) {
    watcher.disable(kWrite);
    EXPECT_OK(watcher.enable(kWrite));
  }
  EXPECT_OK(enough.wait());
}

TEST_P(WatcherTest, AnAlwaysReadyDescriptorDoesNotKeepTheWorker) {
  const Fd file(memfd_create("file", MFD_CLOEXEC));
  ASSERT_EQ(ftruncate(file.get(), 1), 0);
  Counter counter(runtime(), file.get(), {});
  EXPECT_OK(counter.watcher.enable(kRead));
  EXPECT_TRUE(eventually([&] { return counter.reads > 10; }));
  for (int worker = 0; worker < workers(); ++worker) {
    EXPECT_OK(
        runtime().spawn({.worker = worker}, [] { return this_fiber::sleep_for(1us); }).join());
  }
}

TEST_P(WatcherTest, TheEndOfAFileIsReportedOnceAfterAllOfIt) {
  const Fd regular(memfd_create("file", MFD_CLOEXEC));
  ASSERT_EQ(ftruncate(regular.get(), 3), 0);
  const Fd null(open("/dev/null", O_RDONLY | O_CLOEXEC));
  const auto size_of = [](const char* path) {
    return static_cast<int>(read_file(path).value().size());
  };
  const char* const too_small = "/proc/version";  // By the sizes that they claim.
  const char* const too_large = "/sys/devices/system/cpu/online";
  const Fd in_proc(open(too_small, O_RDONLY | O_CLOEXEC));
  const Fd in_sys(open(too_large, O_RDONLY | O_CLOEXEC));
  for (const auto& [fd, size] : {std::pair(regular.get(), 3), std::pair(null.get(), 0),
                                 std::pair(in_proc.get(), size_of(too_small)),
                                 std::pair(in_sys.get(), size_of(too_large))}) {
    Counter counter(runtime(), fd, {.on_error = true, .consume = true});
    counter.enable(kRead);
    EXPECT_EQ(counter.settled(), (std::array{size + 1, 0, 0}));
    EXPECT_EQ(counter.bytes, size);
  }
}

TEST_P(WatcherTest, AnIdleWatcherNeitherHoldsUpDrainNorHeedsCancelAll) {
  const Pipe pipe;
  Counter counter(runtime(), pipe.reader.get(), {.on_error = true, .consume = true});
  counter.enable(kRead);
  EXPECT_OK(runtime().drain());
  EXPECT_FALSE(cancel_all(pipe.reader.get()));
  pipe.put();
  EXPECT_EQ(counter.settled(), calls(1, 0, 0));
}

TEST_P(WatcherTest, ItMayBeDestroyedByItsOwnCallbackEvenAfterThatClosesTheDescriptor) {
  for (const bool close_first : {false, true}) {
    Pipe pipe;
    const auto token = std::make_shared<std::atomic<int>>(0);
    Watcher watcher;
    Event done;
    WatcherOptions options = {.on_error = [](const absl::Status& why) { ADD_FAILURE() << why; }};
    options.on_read = [&, token] {
      if (close_first) pipe.reader.close();
      watcher = {};
      ++*token;  // The captures outlive the handle.
      done.set();
    };
    watcher = Watcher::create(runtime(), pipe.reader.get(), std::move(options)).value();
    pipe.put();
    pipe.writer.close();
    EXPECT_OK(watcher.enable(kRead));
    EXPECT_OK(done.wait());
    EXPECT_OK(runtime().drain());
    EXPECT_EQ(*token, 1);
    EXPECT_EQ(token.use_count(), 1);

    const Pipe next;  // It reuses the number.
    Counter counter(runtime(), next.reader.get(), {.consume = true});
    counter.enable(kRead);
    next.put();
    EXPECT_EQ(counter.settled(), calls(1, 0, 0));
  }
}

TEST_P(WatcherTest, DestructionFromAnotherThreadWaitsForTheRunningCallback) {
  const Pipe pipe;
  Event started;
  Event go;
  std::atomic<int> finished = 0;
  std::atomic<bool> destroyed = false;
  const auto callback = [&] {
    started.set();
    EXPECT_OK(go.wait());
    ++finished;
  };
  Watcher watcher = Watcher::create(runtime(), pipe.writer.get(), {.on_write = callback}).value();
  EXPECT_OK(watcher.enable(kWrite));
  EXPECT_OK(started.wait());
  std::jthread destroyer([&] {
    watcher = {};
    destroyed = true;
  });
  settle();
  EXPECT_FALSE(destroyed);
  go.set();
  destroyer.join();
  EXPECT_OK(runtime().drain());
  EXPECT_EQ(finished, 1);
}

TEST_P(WatcherTest, NoCallbackStartsOnceADestructionThatRacedWithItHasReturned) {
  const Pipe pipe;
  std::atomic<int> destroyed = -1;
  std::atomic<int> late = 0;
  for (int round = 0; round < rounds_of(100); ++round) {
    const auto callback = [&, round] { late += destroyed >= round ? 1 : 0; };
    Watcher watcher = Watcher::create(runtime(), pipe.writer.get(), {.on_write = callback}).value();
    EXPECT_OK(watcher.enable(kWrite));
    for (int spin = 0; spin < round % 16 * 500 && late == 0; ++spin) continue;
    watcher = {};
    destroyed = round;
  }
  destroy_runtime();
  EXPECT_EQ(late, 0);
}

TEST_P(WatcherTest, AnIgnoredHangUpOfAPipesWriterIsReportedOnce) {
  for (const Mode mode : kModes) {
    Pipe pipe;
    Counter counter(runtime(), pipe.reader.get(), mode);
    counter.enable(kRead);
    pipe.writer.close();
    EXPECT_EQ(counter.settled(), calls(1, 0, mode.on_error ? 1 : 0));
    EXPECT_EQ(counter.error, mode.on_error ? EPIPE : 0);
  }
}

TEST_P(WatcherTest, AHangUpComesAfterTheDataThatIsLeft) {
  Pipe pipe;
  Counter counter(runtime(), pipe.reader.get(), {.on_error = true, .consume = true});
  for (int i = 0; i < 3; ++i) pipe.put();
  pipe.writer.close();
  EXPECT_EQ(counter.settled(), calls(0, 0, 0));
  counter.enable(kRead);
  EXPECT_EQ(counter.settled(), calls(4, 0, 1));
  EXPECT_EQ(counter.bytes_before_error, 3);
}

TEST_P(WatcherTest, AnIgnoredHangUpOfAPipesReaderIsReportedOnce) {
  for (const Mode mode : kModes) {
    Pipe pipe;
    fill(pipe.writer.get());
    Counter counter(runtime(), pipe.writer.get(), mode);
    counter.enable(kWrite);
    pipe.reader.close();
    EXPECT_EQ(counter.settled(), mode.on_error ? calls(0, 0, 1) : calls(0, 1, 0));
    EXPECT_EQ(counter.error, mode.on_error ? EPIPE : 0);
  }
}

TEST_P(WatcherTest, AnIgnoredHalfCloseIsOneReadAndNoErrorUntilTheOtherHalfCloses) {
  for (const Mode mode : kModes) {
    StreamPair pair = StreamPair::connect();
    Counter counter(runtime(), pair.server.fd(), mode);
    counter.enable(kRead);
    EXPECT_OK(pair.client.shutdown_write());
    EXPECT_OK(wait_readable(pair.server.fd()));
    EXPECT_EQ(counter.settled(), calls(1, 0, 0));
    EXPECT_OK(pair.server.write_all("x"));
    EXPECT_OK(pair.server.shutdown_write());
    EXPECT_EQ(read_to_end(pair.client), "x");
    EXPECT_EQ(counter.settled(), calls(1, 0, mode.on_error ? 1 : 0));
  }
}

TEST_P(WatcherTest, AnIgnoredResetIsReportedOnce) {
  for (const Mode mode : kModes) {
    StreamPair pair = StreamPair::connect();
    Counter counter(runtime(), pair.server.fd(), mode);
    counter.enable(kRead);
    await_reset(pair);
    EXPECT_EQ(counter.settled(), mode.on_error ? calls(0, 0, 1) : calls(1, 0, 0));
    EXPECT_EQ(counter.error, mode.on_error ? ECONNRESET : 0);
  }
}

TEST_P(WatcherTest, EnablingWriteAfterAResetGetsACallback) {
  for (const bool edge : {false, true}) {
    StreamPair pair = StreamPair::connect();
    Counter counter(runtime(), pair.server.fd(), {.edge = edge, .consume = true});
    counter.enable(kRead);
    await_reset(pair);
    EXPECT_EQ(counter.settled(), calls(1, 0, 0));
    counter.enable(kWrite);
    EXPECT_EQ(counter.settled(), calls(1, 1, 0));
  }
}

TEST_P(WatcherTest, AResetThatCameWhileDisabledIsReportedWhenWriteIsEnabled) {
  for (const Mode mode : kModes) {
    StreamPair pair = StreamPair::connect();
    Counter counter(runtime(), pair.server.fd(), mode);
    await_reset(pair);
    EXPECT_EQ(counter.settled(), calls(0, 0, 0));
    counter.enable(kWrite);
    EXPECT_EQ(counter.settled(), mode.on_error ? calls(0, 0, 1) : calls(0, 1, 0));
  }
}

TEST_P(WatcherTest, TwoWatchersWithDifferentHomesStayQuietAfterAHangUp) {
  for (const Mode mode : kModes) {
    Pipe pipe;
    std::vector<std::unique_ptr<Counter>> counters;
    for (const int worker : {0, workers() - 1}) {
      const auto make = [&] {
        return std::make_unique<Counter>(Runtime::current(), pipe.reader.get(), mode);
      };
      counters.push_back(runtime().spawn({.worker = worker}, make).join());
      counters.back()->enable(kRead);
    }
    pipe.writer.close();
    for (const auto& each : counters) {
      EXPECT_EQ(each->settled(), calls(1, 0, mode.on_error ? 1 : 0));
    }
    if (kSanitized) continue;  // TSan has a thread of its own.
    // A worker may still wake a few times to give memory back.
    EXPECT_TRUE(eventually([] {
      const std::int64_t before = switches_of_other_threads();
      settle();
      return switches_of_other_threads() == before;
    }));
  }
}

TEST_P(WatcherTest, OnErrorDoesNotStartOnceOnReadHasDisabledTheLastDirection) {
  Pipe pipe;
  std::atomic<int> reads = 0;
  std::atomic<int> errors = 0;
  Watcher watcher;
  const auto on_read = [&] {
    watcher.disable(kRead);
    ++reads;
  };
  watcher =
      Watcher::create(runtime(), pipe.reader.get(),
                      {.on_read = on_read, .on_error = [&](const absl::Status&) { ++errors; }})
          .value();
  EXPECT_OK(watcher.enable(kRead));
  pipe.writer.close();
  settle();
  EXPECT_EQ(reads, 1);
  EXPECT_EQ(errors, 0);
  EXPECT_OK(watcher.enable(kRead));
  settle();
  EXPECT_EQ(errors, 1);
}

TEST_P(WatcherTest, ClosingAStreamTellsItsWatcherOnceAndForGood) {
  for (const Mode mode : kModes) {
    StreamPair pair = StreamPair::connect();
    Counter counter(runtime(), pair.server.fd(), mode);
    counter.enable(kRead);
    pair.server.close();
    EXPECT_EQ(counter.settled(), calls(0, 0, mode.on_error ? 1 : 0));
    EXPECT_EQ(counter.error, mode.on_error ? EBADF : 0);
    EXPECT_ERRNO(counter.watcher.enable(kRead), EBADF);
  }
}

TEST_P(WatcherTest, AWatcherMayOutliveItsRuntimeWhichRefusesNewOnesAtShutdown) {
  const Pipe pipe;
  Counter counter(runtime(), pipe.reader.get(), {.on_error = true});
  counter.enable(kRead);
  absl::Status late;
  EXPECT_OK(add_event(runtime(), pipe.reader.get(), kRead, [&](const absl::Status&) {
    late = Watcher::create(Runtime::current(), pipe.reader.get(), {.on_read = [] {}}).status();
  }));
  destroy_runtime();
  EXPECT_CODE(late, kFailedPrecondition);
  pipe.put();
  counter.watcher.disable(kRead);
  counter.watcher.enable(kRead).IgnoreError();
  EXPECT_EQ(counter.settled(), calls(0, 0, 0));
}

TEST(WatcherInputTest, ANegativeClosedOrHugeDescriptorIsNamed) {
  Runtime runtime({.workers = 1});
  const int closed = Pipe().reader.get();
  for (const int fd : {-1, INT_MIN, closed, 1 << 24, INT_MAX}) {
    const absl::Status refusal = Watcher::create(runtime, fd, {.on_read = [] {}}).status();
    EXPECT_ERRNO(refusal, EBADF);
    EXPECT_MENTIONS(refusal, "descriptor " + std::to_string(fd));
  }
}

TEST(WatcherInputTest, AWatcherWithoutOnErrorDoesNotStopInSilence) {
  const auto child = [] {
    const Pipe pipe;
#ifdef SYS_poll
    refuse_syscall(SYS_poll, ENOMEM);
#endif
    refuse_syscall(SYS_ppoll, ENOMEM);
    Runtime runtime({.workers = 1, .use_caller = true});  // It has no Monitor, which needs ppoll.
    Counter counter(runtime, pipe.reader.get(), {});
    const bool has_stopped = counter.watcher.enable(kRead).ok() && eventually([&] {
                               this_fiber::yield();
                               return !counter.watcher.is_enabled(kRead);
                             });
    _exit(has_stopped && runtime.drain().ok() ? 0 : 1);
  };
  EXPECT_EXIT(child(), ::testing::ExitedWithCode(0), "Watcher.*disabled.*Cannot allocate memory");
}

TEST(WatcherInputTest, MissingCallbacksAnEmptyWatcherAndEdgesOfAFileAreRefused) {
  Runtime runtime({.workers = 1});
  const Fd file(memfd_create("file", MFD_CLOEXEC));
  const absl::Status refusal = Watcher::create(runtime, file.get(), {}).status();
  EXPECT_CODE(refusal, kInvalidArgument);
  EXPECT_MENTIONS(refusal, "empty");
  Watcher watcher;
  EXPECT_CODE(watcher.enable(kRead), kInvalidArgument);
  watcher.disable(kRead);
  EXPECT_FALSE(watcher.is_enabled(kRead));
  watcher =
      Watcher::create(runtime, file.get(), {.on_read = [] {}, .edge_triggered = true}).value();
  EXPECT_CODE(watcher.enable(kWrite), kInvalidArgument);
  EXPECT_ERRNO(watcher.enable(kRead), EPERM);
  EXPECT_FALSE(watcher.is_enabled(kRead));
}

}  // namespace
}  // namespace fiberio::test
