#include <unistd.h>

#include <array>
#include <atomic>
#include <numeric>
#include <optional>
#include <string>
#include <typeinfo>
#include <vector>

#include "support/behaviour.h"
#include "support/descriptors.h"
#include "support/gate.h"

namespace fiberio::test {
namespace {

bool same_kind(const Policy& one, const Policy& other) { return typeid(one) == typeid(other); }

TEST(MakePolicyTest, CaseSpacesAndUnderscoresDoNotMatter) {
  const auto expect = [](std::string_view name, const std::unique_ptr<Policy>& expected) {
    const auto made = make_policy(name);
    ASSERT_OK(made) << name;
    EXPECT_TRUE(same_kind(**made, *expected)) << name;
    EXPECT_EQ((*made)->moves_fibers(), expected->moves_fibers()) << name;
  };
  for (const char* name : {"fifo", "FIFO", " fifo "}) expect(name, fifo());
  for (const char* name : {"work-stealing", "work_stealing", "Work Stealing"}) {
    expect(name, work_stealing());
  }
  for (const char* name : {"fd-affinity", "FD_AFFINITY"}) expect(name, fd_affinity());
  for (const char* name : {"sticky", "Sticky"}) expect(name, sticky());
}

TEST(MakePolicyTest, AnUnknownNameIsRefusedWithTheKnownOnes) {
  EXPECT_EQ(policy_names().size(), 4U);
  for (const char* unknown : {"lifo", "", "fifo2", "work"}) {
    const absl::Status status = make_policy(unknown).status();
    EXPECT_CODE(status, kInvalidArgument);
    EXPECT_MENTIONS(status, unknown);
    for (const std::string_view known : policy_names()) EXPECT_MENTIONS(status, known);
  }
}

TEST(FifoTest, WokenAndNewFibersRunInStrictArrivalOrder) {
  Runtime runtime({.workers = 3, .policy = fifo()});
  std::array<Event, 50> events;
  std::vector<int> order;
  std::vector<Fiber<>> fibers;
  for (int i = 0; i < 50; ++i) {
    fibers.push_back(runtime.spawn([&, i] {
      EXPECT_OK(events[i].wait());
      order.push_back(2 * i);
    }));
  }
  settle();

  // Everything is queued while no worker can run, and then one worker takes it all.
  const StuckWorker first(runtime, 0);
  const StuckWorker second(runtime, 1);
  {
    const StuckWorker third(runtime, 2);
    for (int i = 0; i < 50; ++i) {
      events[i].set();
      fibers.push_back(runtime.spawn([&, i] { order.push_back(2 * i + 1); }));
    }
  }
  join_all(fibers);

  std::vector<int> expected(100);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(order, expected);
}

// Spawns children from worker 0, which is then stuck until they have all run.
void expect_new_fibers_to_leave_a_stuck_worker(std::unique_ptr<Policy> policy) {
  Runtime runtime({.workers = 2, .policy = std::move(policy)});
  const auto parent = [] {
    std::array<Gate, 20> ran;
    std::vector<Fiber<int>> children;
    children.reserve(ran.size());
    for (Gate& gate : ran) {
      children.push_back(spawn([&gate] {
        gate.open();
        return this_fiber::worker();
      }));
    }
    for (Gate& gate : ran) gate.block_until_open();
    for (Fiber<int>& child : children) EXPECT_EQ(child.join(), 1);
  };
  runtime.spawn({.worker = 0}, parent).join();
}

TEST(WorkStealingTest, NewFibersAreStolenFromAStuckWorker) {
  expect_new_fibers_to_leave_a_stuck_worker(work_stealing());
}

TEST(WorkStealingTest, AWokenFiberIsStolenFromItsStuckWaker) {
  Runtime runtime({.workers = 2, .policy = work_stealing()});
  Event event;
  Gate resumed;
  int first_worker = kNoWorker;
  Gate started;
  Fiber<int> fiber = runtime.spawn([&] {
    first_worker = this_fiber::worker();
    started.open();
    EXPECT_OK(event.wait());
    resumed.open();
    return this_fiber::worker();
  });
  started.block_until_open();
  settle();
  const Fiber<> waker = runtime.spawn({.worker = first_worker}, [&] {
    event.set();
    resumed.block_until_open();
  });
  EXPECT_EQ(fiber.join(), 1 - first_worker);
}

int worker_of(Runtime& runtime, const Pipe& pipe) {
  return runtime.spawn({.fd = pipe.reader.get()}, this_fiber::worker).join();
}

// This has no runtime, whose workers could be held up and so rightly lose a descriptor.
TEST(FdAffinityTest, DescriptorsAreSpreadEvenlyAndKeepTheirWorker) {
  struct NewFiber final : Runnable {
    explicit NewFiber(int fd) { fd_ = fd; }
  };
  const detail::WorkerStatus status;
  const std::vector<const detail::WorkerStatus*> statuses(4, &status);
  const std::unique_ptr<Policy> policy = fd_affinity();
  policy->start(Workers(statuses));
  const auto place = [&](int fd) {
    NewFiber fiber(fd);
    const int worker = policy->enqueue(fiber, {.reason = Wakeup::Reason::spawn});
    EXPECT_EQ(policy->dequeue(worker), &fiber);
    return worker;
  };
  std::array<int, 4> counts = {};
  for (int fd = 4; fd < 36; fd += 2) {  // All even, which would defeat a plain remainder.
    const int worker = place(fd);
    ++counts.at(worker);
    EXPECT_EQ(place(fd), worker);
  }
  EXPECT_EQ(counts, (std::array{4, 4, 4, 4}));
}

TEST(FdAffinityTest, AFiberMovesToTheDescriptorThatWakesItAndStaysAfterOtherWaits) {
  Runtime runtime({.workers = 4, .policy = fd_affinity()});
  const std::array<Pipe, 8> pipes;
  std::vector<int> owners;
  owners.reserve(pipes.size());
  for (const Pipe& pipe : pipes) owners.push_back(worker_of(runtime, pipe));

  Semaphore moved(0);
  Fiber<> roamer = runtime.spawn([&] {
    for (std::size_t i = 0; i < pipes.size(); ++i) {
      EXPECT_OK(wait_readable(pipes[i].reader.get()));
      EXPECT_EQ(this_fiber::worker(), owners[i]);
      this_fiber::yield();
      EXPECT_OK(this_fiber::sleep_for(100us));
      spawn({.worker = (owners[i] + 1) % 4}, [] {}).join();
      EXPECT_EQ(this_fiber::worker(), owners[i]);
      moved.release();
    }
  });
  for (const Pipe& pipe : pipes) {
    settle();
    pipe.put();
    EXPECT_OK(moved.acquire());
  }
  roamer.join();
}

TEST(FdAffinityTest, ANewFiberLeavesAStuckWorkerAndTakesItsDescriptorAlong) {
  Runtime runtime({.workers = 2, .policy = fd_affinity()});
  const Pipe pipe;
  const int owner = worker_of(runtime, pipe);
  const StuckWorker stuck(runtime, owner);
  Fiber<int> fiber = runtime.spawn({.fd = pipe.reader.get()}, [&] {
    EXPECT_OK(wait_readable(pipe.reader.get()));
    return this_fiber::worker();
  });
  settle();
  pipe.put();
  EXPECT_EQ(fiber.join(), 1 - owner);
}

TEST(StickyTest, ByDefaultAFiberNeverChangesThread) {
  Runtime runtime({.workers = 4});
  Semaphore permits(2);
  const auto body = [&] {
    const pid_t home = gettid();
    const Pipe pipe;
    for (int round = 0; round < scaled(100); ++round) {
      this_fiber::yield();
      EXPECT_OK(permits.acquire());
      EXPECT_OK(this_fiber::sleep_for(10us));
      permits.release();
      Fiber<> writer = spawn([&] { pipe.put(); });
      EXPECT_OK(wait_readable(pipe.reader.get()));
      EXPECT_TRUE(pipe.take());
      writer.join();
      ASSERT_EQ(gettid(), home);
    }
  };
  std::vector<Fiber<>> fibers(16);
  for (Fiber<>& fiber : fibers) fiber = runtime.spawn(body);
  join_all(fibers);
}

TEST(StickyTest, AStartedFiberWaitsForItsStuckWorker) {
  Runtime runtime({.workers = 2, .policy = sticky()});
  Event event;
  Gate started;
  int home = kNoWorker;
  Fiber<int> fiber = runtime.spawn([&] {
    home = this_fiber::worker();
    started.open();
    EXPECT_OK(event.wait());
    return this_fiber::worker();
  });
  started.block_until_open();
  {
    const StuckWorker stuck(runtime, home);
    runtime.spawn({.worker = 1 - home}, [&] { event.set(); }).join();
    settle();
  }
  EXPECT_EQ(fiber.join(), home);
}

TEST(StickyTest, FibersThatHaveNotStartedLeaveAStuckWorker) {
  expect_new_fibers_to_leave_a_stuck_worker(sticky());
}

// A worker may be held up just as a fiber comes, and then a thief rightly takes it.
TEST(StickyTest, APoolOfConsumersSpreadsOverTheWorkers) {
  constexpr int kRuns = 20;
  int runs_on_one_worker = 0;
  for (int run = 0; run < kRuns; ++run) {
    Runtime({.workers = 2}).run([&] {
      settle();
      std::array<int, 2> homes = {};
      WaitGroup started;
      started.add(2);
      EXPECT_OK(with_scope([&](Scope& pool) {
        for (int& home : homes) {
          pool.spawn([&] {
            home = this_fiber::worker();
            started.done();
            return sleep_for_ever();
          });
        }
        EXPECT_OK(started.wait());
        pool.cancel();
      }));
      runs_on_one_worker += homes[0] == homes[1] ? 1 : 0;
    });
  }
  EXPECT_LT(runs_on_one_worker, kRuns * 3 / 4);
}

TEST(StickyTest, NoFiberIsPlacedOnACallerThatIsElsewhere) {
  Runtime runtime({.workers = 2, .policy = sticky(), .use_caller = true});
  Gate all_started;
  const Fiber<> spawner = runtime.spawn({.worker = 1}, [&] {
    std::vector<Fiber<>> parked;
    std::atomic<int> started = 0;
    for (int count = 1; count <= 20; ++count) {
      parked.push_back(spawn([&] {
        ++started;
        sleep_for_ever().IgnoreError();
      }));
      while (started < count) this_fiber::yield();  // So this worker never looks for one to steal.
    }
    all_started.open();
  });
  all_started.block_until_open();
}

TEST(StickyTest, ConnectionsArrivingOneAtATimeSpreadOverTheWorkers) {
  constexpr int kConnections = 200;
  TcpListener listener = loopback_listener();
  Runtime runtime({.workers = 4, .policy = sticky()});
  const auto serve = [](TcpStream stream) {
    spawn([] {}).join();  // Fork-join work must not put the spreading off.
    EXPECT_OK(stream.write_all(std::to_string(this_fiber::worker())));
    read_some(stream).IgnoreError();
  };
  const Fiber<> acceptor = runtime.spawn([&] {
    for (auto stream = listener.accept(); stream.ok(); stream = listener.accept()) {
      spawn([serve, own = *std::move(stream)]() mutable { serve(std::move(own)); }).detach();
    }
  });

  std::vector<TcpStream> clients;
  std::array<int, 4> counts = {};
  for (int i = 0; i < kConnections; ++i) {
    clients.push_back(TcpStream::connect(listener.local_address()).value());
    ++counts.at(std::stoi(read_some(clients.back()).value()));
  }
  for (const int count : counts)
    EXPECT_GE(count, kConnections / 4 / 2) << ::testing::PrintToString(counts);
}

}  // namespace
}  // namespace fiberio::test
