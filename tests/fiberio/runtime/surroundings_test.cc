// What a process and its peers may do to a runtime: misbehave, stop, fork, exit or change the time.

#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <memory>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <thread>

#include "support/behaviour.h"
#include "support/descriptors.h"

namespace {

// While this is not zero, the wall clock is that many seconds out.
constinit std::atomic<std::time_t> wall_clock_step = 0;

}  // namespace

int stepped_clock(clockid_t clock, timespec* time) __asm__("clock_gettime");
int stepped_clock(clockid_t clock, timespec* time) {
  const long result = syscall(SYS_clock_gettime, clock, time);
  if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE) time->tv_sec += wall_clock_step;
  return static_cast<int>(result);
}

namespace fiberio::test {
namespace {

using ::testing::ExitedWithCode;

class Surroundings : public OnEachBackend {
 protected:
  static RuntimeOptions options(bool use_caller = false) {
    return {.workers = 2, .backend = GetParam(), .use_caller = use_caller};
  }
};
FIBERIO_ON_EACH_BACKEND(Surroundings);

absl::Status echo(TcpStream& stream) { return copy(stream, stream).status(); }

void expect_echo(Stream& stream) {
  EXPECT_OK(stream.write_all("ping"));
  EXPECT_EQ(read_exactly(stream, 4).value(), "ping");
}

// One fiber in each of the places where they wait. Each says so as it unwinds.
void park_fibers(Runtime& runtime) {
  static std::atomic<int> started = 0;
  const auto park = [&](auto wait) {
    runtime
        .spawn([wait] {
          ++started;
          EXPECT_CANCELLED(wait());
          std::fputs("unwound;", stderr);
        })
        .detach();
  };
  park(sleep_for_ever);
  park([] { return Event().wait(); });
  park([] {
    auto pair = UnixStream::pair().value();
    return read_some(pair.first).status();
  });
  EXPECT_TRUE(eventually([&] {
    this_fiber::yield();
    return started == 3;
  }));
  settle();
}

TEST_P(Surroundings, BadPeersHoldUpNeitherAGoodOneNorTheServersEnd) {
  Runtime runtime({.workers = 1, .backend = GetParam()});
  TcpListener listener = loopback_listener();
  const auto connect = [address = listener.local_address()] {
    return TcpStream::connect(address).value();
  };
  Event stop;
  Channel<int> errors(4);
  const auto on_error = [&](const absl::Status& error) { EXPECT_OK(errors.send(errno_of(error))); };
  auto server = runtime.spawn(
      [&] { return serve(listener, echo, {.stop = &stop, .grace = 0s, .on_error = on_error}); });

  TcpStream deaf = connect();
  const auto flood = runtime.spawn([&] {
    for (const std::string block(1 << 16, 'x'); deaf.write_all(block).ok();) continue;
  });
  settle();  // Both it and its handler are now waiting to write.
  const TcpStream silent = connect();
  TcpStream trickler = connect();
  TcpStream good = connect();
  for (const char byte : std::string("slow")) {
    EXPECT_OK(trickler.write_all({&byte, 1}));
    expect_echo(good);
  }
  EXPECT_OK(trickler.shutdown_write());
  EXPECT_EQ(read_to_end(trickler), "slow");

  TcpStream rude = connect();
  expect_echo(rude);
  abort_connection(rude);
  EXPECT_EQ(errors.receive().value(), ECONNRESET);
  expect_echo(good);

  settle();
  stop.set();
  EXPECT_EQ(server.join().value().cut, 3);  // The deaf, the silent and the good.
}

TEST_P(Surroundings, APeerThatTricklesCannotStretchATimeout) {
  Runtime runtime(options());
  StreamPair pair = StreamPair::connect();
  const auto trickle = runtime.spawn([&] {
    while (pair.client.write_all("x").ok()) this_fiber::sleep_for(1ms).IgnoreError();
  });
  runtime.run([&] {
    const Timeout timeout(20ms);
    EXPECT_TIMED_OUT(read_exactly(pair.server, 1 << 20));
  });
}

// A stop makes epoll_wait and io_uring_enter fail with EINTR, though no handler has run.
TEST_P(Surroundings, BeingStoppedAndContinuedEndsNoWaitAndLosesNoWakeup) {
  auto [for_fiber, to_fiber] = UnixStream::pair().value();
  auto [for_thread, to_thread] = UnixStream::pair().value();
  const pid_t child = fork();
  if (child == 0) {
    {
      Runtime runtime(options());
      auto sleeper = runtime.spawn(sleep_for_ever);
      auto reader = runtime.spawn([&stream = for_fiber] { return copy(stream, stream); });
      EXPECT_OK(copy(for_thread, for_thread));
      EXPECT_OK(reader.join());
      sleeper.cancel();
      EXPECT_CANCELLED(sleeper.join());
    }
    exit_with_verdict();
  }
  for (int round = 0; round < 10; ++round) {
    expect_echo(to_fiber);
    expect_echo(to_thread);
    kill(child, SIGSTOP);
    EXPECT_EQ(waitpid(child, nullptr, WUNTRACED), child);
    if (round % 2 == 0) {
      EXPECT_OK(to_fiber.write_all("x"));
    }
    kill(child, SIGCONT);
    if (round % 2 == 0) {
      EXPECT_EQ(read_some(to_fiber).value(), "x");
    }
  }
  EXPECT_OK(to_fiber.shutdown_write());
  EXPECT_OK(to_thread.shutdown_write());
  EXPECT_EQ(status_at_end_of(child), 0);
}

// The kernel's clock is not stepped, so a deadline taken from the wall would be a year out there.
TEST_P(Surroundings, AStepOfTheWallClockNeitherHastensNorDelaysAnyWait) {
  constexpr std::time_t kYear = std::time_t{365} * 24 * 3600;
  Runtime runtime(options());
  StreamPair pair = StreamPair::connect();
  const auto wait_in_each_way = [&] {
    const TimePoint start = now();
    EXPECT_OK(this_fiber::sleep_for(2ms));
    Event rung;
    const Timer timer = call_after(runtime, 2ms, [&] { rung.set(); });
    EXPECT_OK(rung.wait());
    const Timeout timeout(2ms);
    EXPECT_TIMED_OUT(read_some(pair.server));
    EXPECT_GE(now() - start, 6ms);
  };
  auto sleeper = runtime.spawn([] { return this_fiber::sleep_for(24h); });
  settle();
  const auto before = std::chrono::system_clock::now();
  for (const std::time_t step : {kYear, -kYear}) {
    wall_clock_step = step;
    EXPECT_GT(std::chrono::abs(std::chrono::system_clock::now() - before), 24h);
    runtime.run(wait_in_each_way);
    wait_in_each_way();
  }
  wall_clock_step = 0;
  sleeper.cancel();
  EXPECT_CANCELLED(sleeper.join());
}

TEST_P(Surroundings, AFiberMayForkAndExecAndTheProgramInheritsNothingOfTheRuntimes) {
  const std::set<int> inherited = open_descriptors();
  Runtime runtime(options());
  StreamPair pair = StreamPair::connect();
  const auto server = runtime.spawn([&] { return echo(pair.server); });
  runtime.run([&] {
    fiberio::Pipe output = make_pipe().value();
    std::string script = "echo started";
    for (const int fd : open_descriptors()) {
      const std::string path = "/proc/$$/fd/" + std::to_string(fd);
      if (!inherited.contains(fd)) script += "; [ ! -L " + path + " ] || ls -l " + path;
    }
    const pid_t child = fork();
    if (child == 0) {
      dup2(output.writer.fd(), STDOUT_FILENO);
      execl("/bin/sh", "sh", "-c", script.c_str(), nullptr);
      _exit(127);
    }
    output.writer.close();
    EXPECT_EQ(read_to_end(output.reader), "started\n");
    EXPECT_EQ(offload([child] { return status_at_end_of(child); }), 0);
    expect_echo(pair.client);
  });
}

// The child has none of the workers' threads, and must not wait for them.
TEST_P(Surroundings, AForkedChildMayDestroyItsCopyOfARuntimeWithoutHarmToTheParent) {
  auto runtime = std::make_unique<Runtime>(options());
  StreamPair pair = StreamPair::connect();
  runtime->spawn([&] { return echo(pair.server); }).detach();
  const auto fork_and_destroy = [&] {
    const pid_t child = fork();
    if (child != 0) return child;
    runtime.reset();
    _exit(0);
  };
  EXPECT_EQ(status_at_end_of(fork_and_destroy()), 0);
  EXPECT_EQ(status_at_end_of(runtime->run(fork_and_destroy)), 0);
  expect_echo(pair.client);
  runtime.reset();
}

TEST_P(Surroundings, AForkedChildMayDestroyWhatItsParentsFibersAreUsing) {
  Runtime runtime(options());
  StreamPair pair = StreamPair::connect();
  auto ends = MemoryStream::pair(1);
  Event release;
  const auto stay = [&] { EXPECT_OK(release.wait()); };
  auto channel = std::make_unique<Channel<int>>(0);
  auto receiver = runtime.spawn([&] { return channel->receive(); });
  Timer timer = call_after(runtime, 0s, stay);
  Watcher watcher =
      Watcher::create(runtime, pair.server.fd(), {.on_write = stay, .edge_triggered = true})
          .value();
  EXPECT_OK(watcher.enable(Interest::write));
  auto queue = runtime.run([&] { return std::make_unique<WriteQueue>(ends.first); });
  EXPECT_OK(queue->write("queued"));
  settle();

  const auto destroy_all = [&] {
    alarm(4);  // Sooner than a WriteQueue would give up.
    channel.reset();
    receiver = {};
    timer = {};
    watcher = {};
    queue.reset();
  };
  EXPECT_EQ(status_at_end_of(start_child(destroy_all)), 0);
  EXPECT_EQ(read_exactly(ends.second, 6).value(), "queued");
  release.set();
}

TEST_P(Surroundings, AForkedChildDoesNotDriveTheWorkerThatItsParentsThreadWasLentTo) {
  Runtime runtime({.workers = 1, .backend = GetParam(), .use_caller = true});
  bool ran = false;
  auto fiber = runtime.spawn([&] { ran = true; });
  const pid_t child = fork();
  if (child == 0) {
    this_fiber::sleep_for(1ms).IgnoreError();
    _exit(ran ? 1 : 0);
  }
  EXPECT_EQ(status_at_end_of(child), 0);
  fiber.join();
  EXPECT_TRUE(ran);
}

TEST_P(Surroundings, AForkedChildMayCloseAListenerThatItsParentIsAcceptingOn) {
  TcpListener listener = loopback_listener();
  Runtime runtime(options());
  auto acceptor = runtime.spawn([&] { return listener.accept().status(); });
  settle();
  const pid_t child = fork();
  if (child == 0) {
    const int fd = listener.fd();
    listener.close();
    _exit(fcntl(fd, F_GETFD) < 0 ? 0 : 1);
  }
  EXPECT_EQ(status_at_end_of(child), 0);
  const TcpStream client = TcpStream::connect(listener.local_address()).value();
  EXPECT_OK(acceptor.join());
}

// For a fork handler that is older than any runtime.
TcpListener* listener_to_close = nullptr;
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] {
  if (listener_to_close != nullptr) listener_to_close->close();
});

TEST_P(Surroundings, SoMayAForkHandler) {
  TcpListener listener = loopback_listener();
  Runtime runtime(options());
  auto acceptor = runtime.spawn([&] { return listener.accept().status(); });
  settle();
  listener_to_close = &listener;
  const pid_t child = fork();
  if (child == 0) _exit(listener.fd() < 0 ? 0 : 1);
  listener_to_close = nullptr;
  EXPECT_EQ(status_at_end_of(child), 0);
  const TcpStream client = TcpStream::connect(listener.local_address()).value();
  EXPECT_OK(acceptor.join());
}

TEST_P(Surroundings, AChildMayReadOnFromAStreamThatItsParentHadDrained) {
  StreamPair pair = StreamPair::connect();
  const auto expect_to_read = [&](std::size_t piece, std::size_t count) {
    Runtime runtime({.workers = 1, .backend = GetParam()});
    auto reader = runtime.spawn([&] {
      const Timeout timeout(30s);
      std::string buffer(piece, ' ');
      for (std::size_t i = 0; i < count; ++i) EXPECT_OK(pair.server.read(buffer));
    });
    settle();
    EXPECT_OK(pair.client.write_all("12345678"));
    reader.join();
  };
  expect_to_read(100, 1);
  const pid_t child = fork();
  if (child == 0) {
    expect_to_read(4, 2);
    exit_with_verdict();
  }
  EXPECT_EQ(status_at_end_of(child), 0);
}

TEST_P(Surroundings, ADaemonMayMakeARuntimeAndServeWhatItsParentOpened) {
  TcpListener listener = loopback_listener();
  Runtime(options()).run([&] {
    const Timeout timeout(1ms);
    EXPECT_TIMED_OUT(listener.accept());
  });
  const pid_t child = fork();
  if (child == 0) {
    if (daemon(0, 0) != 0) _exit(1);
    alarm(60);  // Nobody else could end it.
    // With these closed too, the runtime's own descriptors get the lowest numbers.
    for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) close(fd);
    Runtime(options()).run([&] {
      TcpStream stream = listener.accept().value();
      echo(stream).IgnoreError();
    });
    _exit(0);
  }
  EXPECT_EQ(status_at_end_of(child), 0);
  TcpStream client = TcpStream::connect(listener.local_address()).value();
  expect_echo(client);
  EXPECT_OK(client.shutdown_write());
  EXPECT_EQ(read_to_end(client), "");
}

enum class Storage : bool { automatic, lasting };

void exit_with_fibers_parked(RuntimeOptions options, Storage storage, void (*leave)(Runtime&)) {
  static std::optional<Runtime> lasting;
  std::optional<Runtime> automatic;
  Runtime& runtime =
      (storage == Storage::lasting ? lasting : automatic).emplace(std::move(options));
  park_fibers(runtime);
  leave(runtime);
}

void exit_here() { std::exit(7); }
void from_main(Runtime& /*runtime*/) { exit_here(); }
void from_a_fiber(Runtime& runtime) { runtime.run(exit_here); }
void from_worker_one(Runtime& runtime) { runtime.spawn({.worker = 1}, exit_here).join(); }
void from_offload(Runtime& runtime) {
  runtime.run([] { offload(exit_here); });
}

TEST_P(Surroundings, ExitFromMainUnwindsTheFibersOfAStaticRuntime) {
  for (const bool use_caller : {false, true}) {
    EXPECT_EXIT(exit_with_fibers_parked(options(use_caller), Storage::lasting, from_main),
                ExitedWithCode(7), "^unwound;unwound;unwound;$");
  }
}

TEST_P(Surroundings, ExitLeavesTheFibersOfALocalRuntimeParked) {
  for (const auto leave : {from_main, from_a_fiber}) {
    EXPECT_EXIT(exit_with_fibers_parked(options(), Storage::automatic, leave), ExitedWithCode(7),
                "^$");
  }
}

TEST_P(Surroundings, SoDoesExitFromInsideAStaticOne) {
  for (const bool use_caller : {false, true}) {
    for (const auto leave : {from_a_fiber, from_worker_one, from_offload}) {
      EXPECT_EXIT(exit_with_fibers_parked(options(use_caller), Storage::lasting, leave),
                  ExitedWithCode(7), "^$");
    }
  }
}

void exit_under_statics_that_wait() {
  std::atexit([] {
    Runtime runtime({.workers = 1});
    const auto unjoined = runtime.spawn([] { std::fputs("handler's fiber ran", stderr); });
  });
  static Channel<int> jobs(0);
  static Runtime inner({.workers = 1});
  static Runtime outer({.workers = 1});
  static const auto receiver = inner.spawn([] { return jobs.receive(); });
  outer.run([] { inner.run(exit_here); });
}

TEST(ExitDeathTest, FromAFiberPassesOverStaticsThatWaitAndSparesARuntimeInAHandler) {
  EXPECT_EXIT(exit_under_statics_that_wait(), ExitedWithCode(7), "^handler's fiber ran$");
}

// Each of these runs code that is waiting for the fiber that exits.
void exit_under_statics_in_use() {
  static Runtime runtime({.workers = 1});
  static auto pair = UnixStream::pair().value();
  static Barrier all_in(4);
  static Event never;
  const auto stay = [] {
    EXPECT_OK(all_in.arrive_and_wait());
    never.wait().IgnoreError();
  };
  static const Timer timer = call_after(runtime, 0s, stay);
  static Watcher watcher = Watcher::create(runtime, pair.first.fd(), {.on_write = stay}).value();
  EXPECT_OK(watcher.enable(Interest::write));
  static Coroutine waiting(stay);
  runtime.spawn([] { waiting.resume(); }).detach();
  static Coroutine exiting([] {
    EXPECT_OK(all_in.arrive_and_wait());
    exit_here();
  });
  runtime.run([] { exiting.resume(); });
}

TEST(ExitDeathTest, FromAFiberWaitsForNoCallbackOrCoroutine) {
  EXPECT_EXIT(exit_under_statics_in_use(), ExitedWithCode(7), "^$");
}

// Writes to standard error, but does as certain messages say.
class ObedientStream final : public Stream {
 public:
  absl::StatusOr<std::size_t> write(std::string_view data) override {
    if (data == "exit") exit_here();
    if (data == "offload exit") offload(exit_here);
    if (data == "throw") throw std::runtime_error("the stream is broken");
    return std::fwrite(data.data(), 1, data.size(), stderr);
  }
  absl::Status write_all(std::string_view data) override { return write(data).status(); }
  absl::Status shutdown_write() override { return absl::OkStatus(); }
  void close() override {}

 private:
  absl::StatusOr<std::size_t> read_some(std::span<char> /*buffer*/) override { return 0; }
};

void exit_under_a_write_queue(std::string_view message, void (*go_on)()) {
  static Runtime runtime({.workers = 1});
  runtime.run([&] {
    static ObedientStream stream;
    static WriteQueue queue(stream);
    EXPECT_OK(queue.write(message));
    go_on();
  });
}

void exit_when_late() {
  const Timeout timeout(0s);
  exit_here();
}

TEST(ExitDeathTest, FromAFiberFlushesAWriteQueue) {
  for (const auto leave : {exit_here, exit_when_late}) {
    EXPECT_EXIT(exit_under_a_write_queue("last words", leave), ExitedWithCode(7), "^last words$");
  }
}

TEST(ExitDeathTest, FromAWriteQueuesStreamIsNotHeldUpByTheFlush) {
  const auto stay = [] { sleep_for_ever().IgnoreError(); };
  EXPECT_EXIT(exit_under_a_write_queue("exit", stay), ExitedWithCode(7), "^$");
  EXPECT_EXIT(exit_under_a_write_queue("offload exit", stay), ExitedWithCode(7), "12 bytes unsent");
}

void throw_under_a_write_queue() {
  Runtime({.workers = 1}).run([] {
    ObedientStream stream;
    WriteQueue queue(stream);
    EXPECT_OK(queue.write("throw"));
    std::fputs(queue.flush().ToString().c_str(), stderr);
  });
}

TEST(WriteQueueDeathTest, AnExceptionFromTheStreamFailsTheFlushAndIsReportedAtTheEnd) {
  EXPECT_DEATH(throw_under_a_write_queue(), "threw an exception.*WriteQueue.*the stream is broken");
}

void exit_while_a_senders_worker_is_stuck() {
  static Runtime stuck({.workers = 1});
  static ObedientStream stream;
  static std::optional<WriteQueue> queue;
  stuck.run([] { queue.emplace(stream); });
  settle();
  stuck.spawn(pause).detach();
  settle();
  Runtime({.workers = 1}).run(exit_here);
}

TEST(ExitDeathTest, FromAFiberDoesNotWaitForTheSenderOfAnEmptyWriteQueue) {
  EXPECT_EXIT(exit_while_a_senders_worker_is_stuck(), ExitedWithCode(7), "^$");
}

void exit_from_a_handler_on_an_idle_worker() {
  static Runtime runtime({.workers = 1, .use_caller = true});
  std::signal(SIGUSR1, [](int) { exit_here(); });
  std::thread([idle = pthread_self()] {
    settle();
    pthread_kill(idle, SIGUSR1);
  }).detach();
  runtime.run(sleep_for_ever).IgnoreError();
}

TEST(ExitDeathTest, FromASignalHandlerOnAnIdleWorkerLeavesTheRuntimeAlone) {
  if (kSanitized) GTEST_SKIP() << "TSan objects to exit in a signal handler";
  EXPECT_EXIT(exit_from_a_handler_on_an_idle_worker(), ExitedWithCode(7), "^$");
}

}  // namespace
}  // namespace fiberio::test
