#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <vector>

#include "priority/priority_policy.h"
#include "support/behaviour.h"
#include "support/descriptors.h"
#include "support/gate.h"

namespace fiberio::test {
namespace {

using Reason = Wakeup::Reason;

// One shared queue that notes everything it is told.
class RecordingPolicy : public Policy {
 public:
  struct Call {
    Wakeup wakeup;
    bool started;
    int priority;
    int fd;
    int group;
    TimePoint deadline;
  };

  void start(Workers workers) override { workers_ = workers; }

  int enqueue(Runnable& fiber, Wakeup wakeup) override {
    {
      const std::scoped_lock lock(mutex_);
      calls_.push_back(
          {wakeup, fiber.started(), fiber.priority(), fiber.fd(), fiber.group(), fiber.deadline()});
    }
    queue_.push(fiber);
    return kAnyWorker;
  }

  Runnable* dequeue(int /*worker*/) override { return queue_.pop(); }
  [[nodiscard]] int groups() const override { return 4; }

  [[nodiscard]] Workers workers() const { return workers_; }
  std::vector<Call> calls() {
    const std::scoped_lock lock(mutex_);
    return calls_;
  }

 private:
  SharedQueue queue_;
  Workers workers_;
  std::mutex mutex_;
  std::vector<Call> calls_;
};

class CustomPolicyTest : public ::testing::Test {
 protected:
  Wakeup last_wakeup() { return policy_->calls().back().wakeup; }

  RecordingPolicy* policy_ = new RecordingPolicy;
  Runtime runtime_{{.workers = 2, .policy = std::unique_ptr<Policy>(policy_)}};
};

TEST_F(CustomPolicyTest, ASpawnComesWithItsOptions) {
  const Pipe pipe;
  runtime_.spawn({.fd = pipe.reader.get(), .priority = 7}, [] {}).join();
  const auto calls = policy_->calls();
  ASSERT_EQ(calls.size(), 1U);
  EXPECT_EQ(calls[0].wakeup.reason, Reason::spawn);
  EXPECT_EQ(calls[0].wakeup.waker, kNoWorker);
  EXPECT_FALSE(calls[0].started);
  EXPECT_EQ(calls[0].priority, 7);
  EXPECT_EQ(calls[0].fd, pipe.reader.get());
}

TEST_F(CustomPolicyTest, ChildrenAndConnectionsInheritPriorityAndGroup) {
  TcpListener listener = TcpListener::bind("127.0.0.1:0").value();
  const TcpStream client = TcpStream::connect(listener.local_address()).value();
  const auto parent = [&] {
    spawn([] { spawn({.name = "grandchild"}, [] {}).join(); }).join();
    EXPECT_OK(with_scope([](Scope& scope) { scope.spawn([] {}); }));
    EXPECT_OK(serve(listener, [&](TcpStream& /*stream*/) { listener.close(); }));
  };
  runtime_.spawn({.priority = 7, .group = 2}, parent).join();
  int spawns = 0;
  for (const auto& call : policy_->calls()) {
    spawns += call.wakeup.reason == Reason::spawn ? 1 : 0;
    // Closing a connection may leave work to a fiber of the runtime's.
    if (spawns > 6) break;
    EXPECT_EQ(std::pair(call.priority, call.group), std::pair(7, 2));
  }
  EXPECT_GE(spawns, 6);
}

TEST_F(CustomPolicyTest, AFiberChangesItsOwnPriorityAndGroupAndAnOptionOverridesThem) {
  const auto last = [&] {
    return std::pair(policy_->calls().back().priority, policy_->calls().back().group);
  };
  const StuckWorker stuck(runtime_, 0);
  runtime_.run([&] {
    this_fiber::set_priority(-3);
    this_fiber::set_group(3);
    this_fiber::yield();
    EXPECT_EQ(last(), std::pair(-3, 3));
    const Fiber<> heir = spawn([] {});
    EXPECT_EQ(last(), std::pair(-3, 3));
    const Fiber<> other = spawn({.priority = 0}, [] {});
    EXPECT_EQ(last(), std::pair(0, 3));
  });
}

TEST_F(CustomPolicyTest, AnUnknownGroupIsRefusedByName) {
  const auto expect_refusal = [](auto call) {
    EXPECT_MENTIONS(what_is_thrown<std::invalid_argument>(call),
                    "unknown; the policy has groups 0 to 3");
  };
  expect_refusal([&] { runtime_.spawn({.group = 4}, [] {}).join(); });
  runtime_.run([&] {
    expect_refusal([] { this_fiber::set_group(4); });
    expect_refusal([] { this_fiber::set_group(-1); });
  });
}

TEST_F(CustomPolicyTest, AFiberComesWithTheDeadlineThatItIsUnder) {
  const auto after_a_yield = [&] {
    this_fiber::yield();
    return policy_->calls().back().deadline;
  };
  const StuckWorker stuck(runtime_, 0);
  runtime_.run([&] {
    EXPECT_EQ(after_a_yield(), TimePoint::max());
    const TimePoint deadline = now() + 1h;
    const Timeout outer(deadline);
    const Timeout inner(2h);
    EXPECT_EQ(after_a_yield(), deadline);
    EXPECT_OK(with_scope([&](Scope& scope) {
      scope.spawn([] {});
      EXPECT_EQ(policy_->calls().back().deadline, deadline);
    }));
    const Shield shield;
    EXPECT_EQ(after_a_yield(), TimePoint::max());
  });
}

TEST_F(CustomPolicyTest, AYieldComesWithItsWorker) {
  const StuckWorker stuck(runtime_, 0);
  runtime_.run([] {
    spawn([] {}).detach();  // With nothing else to run, a yield need not queue the fiber.
    this_fiber::yield();
  });
  EXPECT_EQ(last_wakeup().reason, Reason::yield);
  EXPECT_EQ(last_wakeup().waker, 1);
  EXPECT_TRUE(policy_->calls().back().started);
}

TEST_F(CustomPolicyTest, ReadinessComesWithItsDescriptor) {
  const Pipe pipe;
  auto reader = runtime_.spawn([&] { return wait_readable(pipe.reader.get()); });
  settle();
  pipe.put();
  EXPECT_OK(reader.join());
  EXPECT_EQ(last_wakeup().reason, Reason::io);
  EXPECT_EQ(last_wakeup().fd, pipe.reader.get());
}

TEST_F(CustomPolicyTest, TheEndOfASleepComesAsATimer) {
  // A sleep whose time has passed before it parks is a mere yield.
  runtime_.run([this] {
    while (last_wakeup().reason == Reason::spawn || last_wakeup().reason == Reason::yield) {
      EXPECT_OK(this_fiber::sleep_for(1ms));
    }
  });
  EXPECT_EQ(last_wakeup().reason, Reason::timer);
}

TEST_F(CustomPolicyTest, ANotificationNamesItsWakerOnlyIfThatIsAWorkerOfThisRuntime) {
  Runtime other({.workers = 1});
  Semaphore permits(0);
  const auto release = [&] { permits.release(); };
  const auto waker_seen = [&](const auto& wake) {
    auto waiter = runtime_.spawn([&] { return permits.acquire(); });
    settle();
    wake();
    EXPECT_OK(waiter.join());
    EXPECT_EQ(last_wakeup().reason, Reason::notify);
    return last_wakeup().waker;
  };
  EXPECT_EQ(waker_seen(release), kNoWorker);
  EXPECT_EQ(waker_seen([&] { other.run(release); }), kNoWorker);
  EXPECT_EQ(waker_seen([&] { runtime_.spawn({.worker = 1}, release).join(); }), 1);
}

TEST_F(CustomPolicyTest, APinnedFiberNeverReachesThePolicy) {
  const auto body = [] {
    this_fiber::yield();
    return this_fiber::sleep_for(1ms);
  };
  EXPECT_OK(runtime_.spawn({.worker = 1}, body).join());
  EXPECT_TRUE(policy_->calls().empty());
}

TEST_F(CustomPolicyTest, WorkersTellWhoIsIdleAndHowManyFibersTheyHold) {
  const Workers workers = policy_->workers();
  EXPECT_EQ(workers.count(), 2);
  {
    const auto parked = runtime_.spawn({.worker = 1}, sleep_for_ever);
    const StuckWorker stuck(runtime_, 1);
    settle();
    EXPECT_TRUE(workers.is_idle(0));
    EXPECT_FALSE(workers.is_idle(1));
    EXPECT_EQ(workers.started_fibers(0), 0);
    EXPECT_EQ(workers.started_fibers(1), 2);
  }
  settle();
  EXPECT_TRUE(workers.is_idle(1));
  EXPECT_EQ(workers.started_fibers(1), 0);
}

// Sends a fiber to the next worker each time it becomes ready.
class CarouselPolicy : public Policy {
 public:
  void start(Workers workers) override { queues_ = std::vector<SharedQueue>(workers.count()); }

  int enqueue(Runnable& fiber, Wakeup /*wakeup*/) override {
    const int next = (fiber.worker() + 1) % static_cast<int>(queues_.size());
    queues_[next].push(fiber);
    return next;
  }

  Runnable* dequeue(int worker) override { return queues_[worker].pop(); }

 private:
  std::vector<SharedQueue> queues_;
};

TEST(CarouselPolicyTest, TheWorkerThatAPolicyNamesIsWokenAndExceptionsTravelWithTheFiber) {
  Runtime runtime({.workers = 3, .policy = std::make_unique<CarouselPolicy>()});
  const auto ride = [] {
    try {
      throw std::runtime_error("luggage");
    } catch (...) {
      for (int hop = 0; hop < scaled(1000); ++hop) {
        const int from = this_fiber::worker();
        // The fiber parks, because its child cannot start before then.
        spawn({.worker = from}, [] {}).wait().IgnoreError();
        EXPECT_EQ(this_fiber::worker(), (from + 1) % 3);
      }
      throw;
    }
  };
  EXPECT_EQ(what_is_thrown<std::runtime_error>([&] { runtime.run(ride); }), "luggage");
}

// Has one worker watch every descriptor, and runs a fiber where its descriptor woke it.
class OneWatcherPolicy : public Policy {
 public:
  explicit OneWatcherPolicy(int watcher) : watcher_(watcher) {}

  int enqueue(Runnable& fiber, Wakeup wakeup) override {
    const int worker = wakeup.reason == Reason::io ? std::max<int>(wakeup.waker, 0) : 0;
    queues_[worker].push(fiber);
    return worker;
  }
  void start(Workers workers) override { queues_ = std::vector<SharedQueue>(workers.count()); }
  Runnable* dequeue(int worker) override { return queues_[worker].pop(); }
  int worker_for(int /*fd*/) override { return watcher_; }
  [[nodiscard]] bool moves_fibers() const override { return false; }

 private:
  int watcher_;
  std::vector<SharedQueue> queues_;
};

int worker_after_a_read(int watcher) {
  const Pipe pipe;
  return Runtime({.workers = 3, .policy = std::make_unique<OneWatcherPolicy>(watcher)}).run([&] {
    const auto writer = spawn([&] { pipe.put(); });  // It starts once this fiber has parked.
    EXPECT_OK(wait_readable(pipe.reader.get()));
    return this_fiber::worker();
  });
}

TEST(WatcherPolicyTest, TheWorkerThatAPolicyNamesWatchesTheDescriptor) {
  EXPECT_EQ(worker_after_a_read(1), 1);
  EXPECT_EQ(worker_after_a_read(2), 2);
  EXPECT_DEATH(worker_after_a_read(3), "Policy::worker_for: worker 3 is out of range");
}

TEST(FailingPolicyTest, AnExceptionFromStartLeavesTheConstructor) {
  class Refusing : public CarouselPolicy {
    void start(Workers /*workers*/) override { throw std::runtime_error("refused"); }
  };
  const auto construct = [] {
    const Runtime runtime({.workers = 2, .policy = std::make_unique<Refusing>()});
  };
  EXPECT_EQ(what_is_thrown<std::runtime_error>(construct), "refused");
}

TEST(PriorityPolicyTest, HigherPrioritiesRunFirst) {
  Runtime runtime({.workers = 1, .policy = std::make_unique<example::PriorityPolicy>()});
  std::vector<int> order;
  {
    const StuckWorker stuck(runtime, 0);
    for (const int priority : {1, 0, 2, 1}) {
      runtime.spawn({.priority = priority}, [&, priority] { order.push_back(priority); }).detach();
    }
  }
  EXPECT_OK(runtime.drain());
  EXPECT_EQ(order, (std::vector{2, 1, 1, 0}));
}

}  // namespace
}  // namespace fiberio::test
