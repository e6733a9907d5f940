#include <poll.h>
#include <sys/epoll.h>

#include <atomic>
#include <optional>
#include <thread>
#include <vector>

#include "fiberio/runtime/signal_waiter.h"
#include "support/behaviour.h"
#include "support/descriptors.h"
#include "support/gate.h"

namespace fiberio::test {
namespace {

// Two workers, of which the first is stuck and has the descriptors and timers.
class StuckWorkerTest : public Behaviour {
 protected:
  // Has `wait` park on worker 0, and gets that worker stuck.
  template <class Wait>
  Fiber<ResultOf<Wait>> park_and_get_stuck(Wait wait) {
    const StuckWorker elsewhere(runtime(), 1);
    auto fiber = runtime().spawn(std::move(wait));
    settle();
    stuck_.emplace(runtime(), 0);
    return fiber;
  }

  // Has `wait` park on worker 0 with a signalfd, and signals that thread once it is stuck. The
  // monitor has polled the worker's descriptors since then, and the worker is still stuck.
  Fiber<absl::Status> signal_while_stuck(absl::Status (*wait)(int signals)) {
    std::atomic<pid_t> thread = 0;
    auto waiter = spawn_signal_waiter(runtime(), thread, wait);
    settle();
    const Pipe pipe;
    auto bystander = park_and_get_stuck([&] { return wait_readable(pipe.reader.get()); });
    EXPECT_EQ(tgkill(getpid(), thread, SIGUSR1), 0);
    pipe.put();
    EXPECT_OK(bystander.join());
    return waiter;
  }

  std::optional<StuckWorker> stuck_;
};

std::vector<Config> two_workers_under(std::initializer_list<Config> policies) {
  std::vector<Config> all;
  for (const Backend backend : backends()) {
    for (const Config& each : policies) all.push_back({each.policy, each.make, 2, backend});
  }
  return all;
}

constexpr Config kFifo = {"fifo", fifo};
constexpr Config kStealing = {"work_stealing", work_stealing};

INSTANTIATE_TEST_SUITE_P(, StuckWorkerTest,
                         ::testing::ValuesIn(two_workers_under({kFifo, kStealing})),
                         ::testing::PrintToStringParamName());

TEST_P(StuckWorkerTest, ItsDescriptorsAreServedByAnIdleOne) {
  StreamPair pair = StreamPair::connect();
  auto echo = park_and_get_stuck([&] { return copy(pair.server, pair.server); });
  for (const char* word : {"one", "two", "three"}) {
    ASSERT_OK(pair.client.write_all(word));
    EXPECT_EQ(read_some(pair.client).value(), word);
  }
  pair.client.close();
  EXPECT_OK(echo.join());
}

TEST_P(StuckWorkerTest, ItsTimersAreFiredByAnIdleOneAndLaterOnesStillWakeIt) {
  auto sleeper = park_and_get_stuck([] {
    const int before = this_fiber::worker();
    EXPECT_OK(this_fiber::sleep_for(100ms));
    return before;
  });
  EXPECT_EQ(sleeper.join(), 0);
  stuck_.reset();
  // The monitor has taken the event of this one's alarm.
  EXPECT_OK(runtime().spawn({.worker = 0}, [] { return this_fiber::sleep_for(1ms); }).join());
}

// Keeps a worker from ever being idle.
Fiber<> keep_busy(Runtime& runtime, int worker) {
  return runtime.spawn({.worker = worker}, [] {
    while (this_fiber::check().ok()) this_fiber::yield();
  });
}

TEST_P(StuckWorkerTest, ItsDescriptorsAreServedByABusyOne) {
  StreamPair pair = StreamPair::connect();
  auto echo = park_and_get_stuck([&] { return copy(pair.server, pair.server); });
  const Fiber<> busy = keep_busy(runtime(), 1);
  ASSERT_OK(pair.client.write_all("one"));
  EXPECT_EQ(read_some(pair.client).value(), "one");
}

TEST_P(StuckWorkerTest, ASignalForItsThreadIsSeenOnceItIsFree) {
  auto waiter = signal_while_stuck([](int signals) { return wait_readable(signals); });
  stuck_.reset();
  EXPECT_OK(waiter.join());
}

TEST_P(StuckWorkerTest, ASignalForItsThreadIsSeenThroughAnEpollSetOfThePrograms) {
  auto waiter = signal_while_stuck([](int signals) {
    const Fd set(epoll_create1(0));
    epoll_event event = {.events = EPOLLIN, .data = {}};
    EXPECT_EQ(epoll_ctl(set.get(), EPOLL_CTL_ADD, signals, &event), 0);
    return wait_readable(set.get());
  });
  stuck_.reset();
  EXPECT_OK(waiter.join());
}

TEST_P(StuckWorkerTest, ASignalForItsThreadIsSeenBetweenTurnsThatAllGetItStuck) {
  auto waiter = signal_while_stuck([](int signals) { return wait_readable(signals); });
  const Fiber<> hog = runtime().spawn({.worker = 0}, [] {
    while (this_fiber::check().ok()) {
      std::this_thread::sleep_for(10ms);
      this_fiber::yield();
    }
  });
  stuck_.reset();
  EXPECT_OK(waiter.join());
}

// What has not started, or is the library's own, leaves a stuck worker under every policy.
class NewWorkTest : public Behaviour {
 protected:
  void expect_new_fibers_to_leave() {
    Gate all_have_run;
    const auto spawn_and_get_stuck = [&] {
      std::atomic<int> left = 8;
      std::vector<Fiber<>> fibers(left);
      for (Fiber<>& fiber : fibers) {
        fiber = spawn([&] {
          EXPECT_EQ(this_fiber::worker(), 1);
          if (--left == 0) all_have_run.open();
        });
      }
      all_have_run.block_until_open();
    };
    runtime().spawn({.worker = 0}, spawn_and_get_stuck).join();
  }

  // Wherever the accepting fiber is, one of the two rounds finds its worker stuck.
  void expect_connections_to_be_served(bool is_other_busy) {
    TcpListener listener = TcpListener::bind("127.0.0.1:0").value();
    const auto greet = [](TcpStream& stream) { return stream.write_all("hello"); };
    const auto server = runtime().spawn([&] { return serve(listener, greet); });
    const auto dial = [&] {
      TcpStream client = TcpStream::connect(listener.local_address()).value();
      EXPECT_EQ(read_some(client).value(), "hello");
    };
    dial();
    for (const int worker : {0, 1, 0}) {
      const StuckWorker stuck(runtime(), worker);
      const Fiber<> busy = is_other_busy ? keep_busy(runtime(), 1 - worker) : Fiber<>();
      for (int connection = 0; connection < 4; ++connection) dial();
    }
  }
};
INSTANTIATE_TEST_SUITE_P(, NewWorkTest,
                         ::testing::ValuesIn(two_workers_under(
                             {kFifo, kStealing, {"sticky", sticky}, {"fd_affinity", fd_affinity}})),
                         ::testing::PrintToStringParamName());

TEST_P(NewWorkTest, FibersGoToAnIdleWorker) { expect_new_fibers_to_leave(); }

TEST_P(NewWorkTest, FibersGoToABusyWorker) {
  const Fiber<> busy = keep_busy(runtime(), 1);
  expect_new_fibers_to_leave();
}

TEST_P(NewWorkTest, AcceptingNeverMovesToACallerThatThenLeaves) {
  RuntimeOptions with_caller = options();
  with_caller.use_caller = true;
  Runtime own(std::move(with_caller));
  TcpListener listener = TcpListener::bind("127.0.0.1:0").value();
  const auto server =
      own.spawn({.worker = 1}, [&] { return serve(listener, [](TcpStream& /*stream*/) {}); });
  EXPECT_OK(this_fiber::sleep_for(10ms));
  // The kernel completes a connection by itself, so it is the queue that shows who was accepted.
  std::thread([&] {
    const TcpStream client = TcpStream::connect(listener.local_address()).value();
    EXPECT_TRUE(eventually([&] {
      pollfd queue = {.fd = listener.fd(), .events = POLLIN, .revents = 0};
      return poll(&queue, 1, 0) == 0;
    }));
  }).join();
}

TEST_P(NewWorkTest, ConnectionsGoToAnIdleWorker) { expect_connections_to_be_served(false); }
TEST_P(NewWorkTest, ConnectionsGoToABusyWorker) { expect_connections_to_be_served(true); }

}  // namespace
}  // namespace fiberio::test
