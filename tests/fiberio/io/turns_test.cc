// Many fibers that consume from one descriptor.

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <stdexcept>
#include <thread>
#include <vector>

#include <fiberio/schedulers/worker_queue.h>

#include "fiberio/sync/races.h"
#include "io/fd_operation.h"
#include "io/fd_state.h"
#include "support/behaviour.h"
#include "support/descriptors.h"
#include "support/gate.h"

namespace fiberio::test {
namespace {

FIBERIO_SUITE_WITH_WORKERS(TurnsTest, 1, 3);
FIBERIO_SUITE_WITH_WORKERS(TurnsOnOneWorkerTest, 1);
FIBERIO_SUITE_WITH_WORKERS(TurnsOnTwoWorkersTest, 2);

// An owned descriptor is registered edge-triggered, and a bare one one-shot.
enum class Ownership : bool { owned, bare };
constexpr std::array kOwnerships = {Ownership::owned, Ownership::bare};

// An eventfd from which each read takes one token. It counts the attempts to do so.
class Tokens {
 public:
  explicit Tokens(Ownership ownership) {
    const int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE);
    if (ownership == Ownership::bare) bare_ = Fd(fd);
    ref = ownership == Ownership::bare ? detail::FdState::borrow(fd)
                                       : detail::FdState::adopt(detail::UniqueFd(fd));
  }
  ~Tokens() { ref.close(); }

  void put(int count) const { EXPECT_EQ(eventfd_write(ref.fd, count), 0); }

  // Each attempt calls `before` first, and fails with the errno that it returns, if any.
  absl::Status take(absl::FunctionRef<int()> before = [] { return 0; }) {
    const detail::IoResult result = detail::call_when_ready(ref, Interest::read, [&] {
      ++attempts;
      if (const int error = before()) return detail::IoResult::failure(error);
      eventfd_t token = 0;
      return detail::IoResult::from_syscall(eventfd_read(ref.fd, &token));
    });
    return detail::to_status(result, "take a token");
  }

  // Returns once they all wait.
  std::vector<Fiber<absl::Status>> spawn_takers(Runtime& runtime, int count,
                                                const SpawnOptions& options = {}) {
    std::vector<Fiber<absl::Status>> takers(count);
    for (auto& taker : takers) taker = runtime.spawn(options, [this] { return take(); });
    settle();
    return takers;
  }

  detail::FdRef ref;
  std::atomic<int> attempts = 0;

 private:
  Fd bare_;
};

TEST_P(TurnsOnOneWorkerTest, FollowersWhoseEventsCameBeforeTheirDeadlinesGetThem) {
  constexpr int kTakers = 4;
  Tokens tokens(Ownership::owned);
  std::array<std::optional<Timeout>*, kTakers> timeouts = {};
  std::vector<Fiber<absl::Status>> takers(kTakers);
  for (int index = 0; index < kTakers; ++index) {
    takers[index] = runtime().spawn([&, index] {
      std::optional<Timeout> timeout(1h);
      timeouts[index] = &timeout;
      return tokens.take();
    });
    settle();
  }
  runtime().run([&] {
    tokens.put(kTakers);
    // The last in line is the first to hear of its deadline.
    for (int index = kTakers - 1; index > 0; --index) (*timeouts[index])->reset(0s);
    std::this_thread::sleep_for(1ms);  // So that a poll is due.
  });
  for (auto& taker : takers) EXPECT_OK(taker.join());
}

TEST_P(TurnsTest, AnEventCostsAFewAttemptsHoweverManyWait) {
  constexpr int kWaiters = 300;
  constexpr int kEvents = 100;
  for (const Ownership ownership : kOwnerships) {
    Tokens tokens(ownership);
    Semaphore taken(0);
    std::vector<Fiber<>> takers(kWaiters);
    for (Fiber<>& taker : takers) {
      taker = runtime().spawn([&] {
        while (tokens.take().ok()) taken.release();
      });
    }
    const auto count_attempts = [&](int events) {
      settle();
      tokens.attempts = 0;
      for (int event = 0; event < events; ++event) {
        tokens.put(1);
        EXPECT_OK(taken.acquire());
      }
      settle();
      return tokens.attempts.load();
    };
    count_attempts(kWaiters);  // Some policies move each fiber when it is first woken.
    // The winner tries twice, and its follower once. Each worker may report the event to each line.
    EXPECT_LE(count_attempts(kEvents), kEvents * (2 + (2 * workers() * workers())));
  }
}

TEST_P(TurnsTest, OneEventThatBringsEnoughForAllServesAll) {
  for (const Ownership ownership : kOwnerships) {
    Tokens tokens(ownership);
    auto takers = tokens.spawn_takers(runtime(), 50);
    tokens.put(50);
    for (auto& taker : takers) EXPECT_OK(taker.join());
  }
}

TEST_P(TurnsOnOneWorkerTest, ConsumersAreServedInArrivalOrder) {
  for (const Ownership ownership : kOwnerships) {
    Tokens tokens(ownership);
    std::vector<int> order;
    Semaphore taken(0);
    std::vector<Fiber<>> takers;
    for (int index = 0; index < 3; ++index) {
      takers.push_back(runtime().spawn([&, index] {
        for (; tokens.take().ok(); taken.release()) order.push_back(index);
      }));
      settle();
    }
    for (int event = 0; event < 7; ++event) {
      tokens.put(1);
      EXPECT_OK(taken.acquire());
      settle();
    }
    EXPECT_EQ(order, (std::vector{0, 1, 2, 0, 1, 2, 0}));
  }
}

TEST_P(TurnsOnOneWorkerTest, AWokenConsumerThatFailsOrThrowsPassesTheTurnOn) {
  for (const Ownership ownership : kOwnerships) {
    Tokens tokens(ownership);
    std::atomic<bool> is_broken = false;
    auto failing =
        runtime().spawn([&] { return tokens.take([&] { return is_broken ? EIO : 0; }); });
    settle();
    auto throwing = runtime().spawn([&] {
      return tokens.take([&] { return is_broken ? throw std::runtime_error("boom") : 0; });
    });
    settle();
    auto last = tokens.spawn_takers(runtime(), 1);
    is_broken = true;
    tokens.put(1);
    EXPECT_ERRNO(failing.join(), EIO);
    EXPECT_THROW(throwing.join().IgnoreError(), std::runtime_error);
    EXPECT_OK(last[0].join());
  }
}

TEST_P(TurnsOnOneWorkerTest, WhicheverConsumerIsCancelledTheRestAreServed) {
  for (const Ownership ownership : kOwnerships) {
    for (int cancelled = 0; cancelled < 3; ++cancelled) {
      Tokens tokens(ownership);
      auto takers = tokens.spawn_takers(runtime(), 3);
      takers[cancelled].cancel();
      EXPECT_CANCELLED(takers[cancelled].join());
      tokens.put(2);
      for (auto& taker : takers) {
        if (!taker.joinable()) continue;
        EXPECT_OK(taker.join());
      }
    }
  }
}

TEST_P(TurnsOnOneWorkerTest, AnEventWakesEveryWatcherAndOneConsumerOfEachPriority) {
  for (const Ownership ownership : kOwnerships) {
    Tokens tokens(ownership);
    std::vector<Fiber<absl::Status>> watchers;
    for (int index = 0; index < 3; ++index) {
      watchers.push_back(runtime().spawn([&] { return wait_readable(tokens.ref.fd); }));
      watchers.push_back(
          runtime().spawn([&] { return select(on_readable(tokens.ref.fd)).status(); }));
    }
    settle();
    const auto low = tokens.spawn_takers(runtime(), 3);
    const auto high = tokens.spawn_takers(runtime(), 3, {.priority = 1});
    const int woken = runtime().run([&] {
      detail::FdContext& context = *tokens.ref.context;
      const auto count = [&] {
        const detail::SpinGuard guard(context.lock());
        return context.waiters(Interest::read).waiters().size() +
               context.followers(Interest::read).waiters().size();
      };
      const std::size_t before = count();
      context.notify(tokens.ref.generation, EPOLLIN);
      return static_cast<int>(before - count());
    });
    EXPECT_EQ(woken, 6 + 2);
    tokens.put(7);
    for (auto& watcher : watchers) EXPECT_OK(watcher.join());
  }
}

TEST_P(TurnsTest, ACancelEventOrACloseReachesEveryConsumer) {
  for (const Ownership ownership : kOwnerships) {
    Tokens tokens(ownership);
    auto closed = tokens.spawn_takers(runtime(), 10);
    tokens.ref.close();
    for (auto& taker : closed) EXPECT_ERRNO(taker.join(), EBADF);

    Tokens others(ownership);
    auto cancelled = others.spawn_takers(runtime(), 10, {.worker = 0});
    {
      const StuckWorker stuck(runtime(), 0);  // So that none of them runs between the two.
      EXPECT_TRUE(cancel_event(others.ref.fd, Interest::read));
      others.ref.close();
    }
    for (auto& taker : cancelled) EXPECT_CANCELLED(taker.join());
  }
}

TEST_P(TurnsOnTwoWorkersTest, AConsumerDoesNotWaitForEarlierOnesOnAStuckWorker) {
  for (const Ownership ownership : kOwnerships) {
    Tokens tokens(ownership);
    const auto earlier = tokens.spawn_takers(runtime(), 3, {.worker = 0});
    auto later = tokens.spawn_takers(runtime(), 3, {.worker = 1});
    const StuckWorker stuck(runtime(), 0);
    tokens.put(3);
    for (auto& taker : later) EXPECT_OK(taker.join());
  }
}

// It takes a fiber's `fd` as the worker to keep it on, and yet says that it moves fibers.
class Dealer final : public Policy {
 public:
  void start(Workers /*workers*/) override {}
  int enqueue(Runnable& fiber, Wakeup wakeup) override {
    const int worker = fiber.started() ? fiber.worker() : fiber.fd();
    queues_[worker].push(fiber, worker == wakeup.waker);
    return worker;
  }
  Runnable* dequeue(int worker) override { return queues_[worker].pop(); }
  [[nodiscard]] bool has_spare_work() const override { return false; }

 private:
  std::array<WorkerQueue, 2> queues_;
};

TEST(TurnsUnderOtherPoliciesTest, FibersThatShareARegistrationDoNotWaitForEachOthersWorker) {
  Runtime runtime({.workers = 2, .policy = std::make_unique<Dealer>(), .backend = Backend::epoll});
  Tokens tokens(Ownership::owned);
  const auto earlier = tokens.spawn_takers(runtime, 1, {.fd = 0});
  auto later = tokens.spawn_takers(runtime, 1, {.fd = 1});
  const StuckWorker stuck(runtime, 0);
  tokens.put(1);
  EXPECT_OK(later[0].join());
}

TEST(TurnsUnderOtherPoliciesTest, OneThatMayMoveDoesNotWaitForOnePinnedToAStuckWorker) {
  Runtime runtime({.workers = 2, .policy = work_stealing(), .backend = Backend::epoll});
  Tokens tokens(Ownership::owned);
  const auto pinned = tokens.spawn_takers(runtime, 1, {.worker = 0});
  auto movable = tokens.spawn_takers(runtime, 1);  // It shares the other's registration.
  const StuckWorker stuck(runtime, 0);
  tokens.put(1);
  EXPECT_OK(movable[0].join());
}

// Only the patient takers are sure to be there, so a turn that is lost on the others hangs this.
TEST_P(TurnsTest, NoTurnIsLostUnderTimeoutAndCancel) {
  for (const Ownership ownership : kOwnerships) {
    Tokens tokens(ownership);
    Semaphore taken(0);
    const auto take = [&] {
      const bool has_token = tokens.take().ok();
      if (has_token) taken.release();
      return has_token;
    };
    std::vector<Fiber<>> patient(3);
    for (Fiber<>& taker : patient) {
      taker = runtime().spawn([&] {
        for (int round = 0; take(); ++round) stagger(round);
      });
    }
    int round = 0;
    compete_under_interruption(runtime(), take, [&] {
      const int count = 1 + (++round % 4);
      tokens.put(count);
      for (int index = 0; index < count; ++index) EXPECT_OK(taken.acquire());
    });
    EXPECT_FALSE(taken.try_acquire());
  }
}

TEST_P(TurnsTest, EachOfManyAcceptorsAndReceiversGetsOne) {
  constexpr int kWaiters = 20;
  TcpListener listener = loopback_listener();
  UdpSocket socket = UdpSocket::bind("127.0.0.1:0").value();
  std::vector<Fiber<absl::Status>> waiters;
  for (int index = 0; index < kWaiters; ++index) {
    waiters.push_back(runtime().spawn([&] { return listener.accept().status(); }));
    waiters.push_back(runtime().spawn([&] {
      std::array<char, 8> buffer = {};
      return socket.receive(buffer).status();
    }));
  }
  settle();
  for (int index = 0; index < kWaiters; ++index) {
    EXPECT_OK(TcpStream::connect(listener.local_address()));
    EXPECT_OK(socket.send_to("x", socket.local_address().value()));
  }
  for (auto& waiter : waiters) EXPECT_OK(waiter.join());
}

}  // namespace
}  // namespace fiberio::test
