// What the hooks do that has no counterpart on threads.

#include <dlfcn.h>
#include <err.h>
#include <netdb.h>
#include <spawn.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <atomic>
#include <climits>
#include <condition_variable>
#include <csetjmp>
#include <csignal>
#include <mutex>
#include <shared_mutex>

#include <fiberio/hooks.h>

#include "fiberio/hooks/scenario.h"
#include "hooks/caller.h"
#include "hooks/real.h"
#include "support/gate.h"

namespace fiberio::test {
namespace {

FIBERIO_HOOKED_SUITE(Hooks, 1, 3);
FIBERIO_HOOKED_SUITE(HooksOnOneWorker, 1);

using Call = std::function<long()>;

// Whether the caller's sleep lets another fiber of its worker run.
bool sleep_parks() {
  const Pin pin;  // So that the two wait in the same queue.
  bool ran = false;
  Fiber<> other = spawn({.worker = this_fiber::worker()}, [&] { ran = true; });
  usleep(1);
  const bool parked = ran;
  other.join();
  return parked;
}

// Only a call that passes through can ignore an interruption. This one makes no call to fiberio.
bool interrupted_sleep_passes_through() { return usleep(100'000) == 0; }

// Calls on `link.in` that wait for as long as nothing is sent to it.
std::vector<Call> waits_on(const Link& link) {
  const int fd = link.in.get();
  return {[fd] {
            char byte = 0;
            return read(fd, &byte, 1);
          },
          [fd] {
            pollfd entry = {fd, POLLIN | POLLPRI, 0};
            const int count = poll(&entry, 1, -1);
            if (entry.revents == POLLNVAL) errno = EBADF;
            return entry.revents == POLLNVAL ? -1 : count;
          },
          [fd] {
            fd_set readers;
            FD_ZERO(&readers);
            FD_SET(fd, &readers);
            return select(fd + 1, &readers, nullptr, nullptr, nullptr);
          }};
}

// Returns once the call is waiting.
Fiber<std::string> start(Runtime& runtime, const Call& call) {
  Fiber<std::string> fiber = runtime.spawn([call] { return outcome(call()); });
  settle();
  return fiber;
}

TEST_P(Hooks, ACallThatWouldWaitFailsWhenTheFiberIsInterrupted) {
  const Link link = Link::local();
  const Link pipe = Link::pipe();
  const Bound listener;
  const Fd set(epoll_create1(0));
  while (send(link.in.get(), "full", 4, MSG_DONTWAIT) > 0) continue;
  std::vector<Call> calls = waits_on(link);
  calls.insert(calls.end(), {waits_on(pipe)[0], [&] { return write(link.in.get(), "x", 1); },
                             [&] { return accept(listener.fd.get(), nullptr, nullptr); },
                             [&] {
                               epoll_event event = {};
                               return epoll_wait(set.get(), &event, 1, -1);
                             },
                             [] { return sleep(1000) > 900 ? -1 : 0; },
                             [] {
                               const timespec time = {1000, 0};
                               timespec left = {};
                               return nanosleep(&time, &left) != 0 && left.tv_sec > 900 ? -1 : 0;
                             },
                             [] {
                               const timespec time = {LONG_MAX, 0};
                               errno =
                                   clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &time, nullptr);
                               return -1;
                             }});
  for (const Call& call : calls) {
    Fiber<std::string> fiber = start(runtime(), call);
    fiber.cancel();
    EXPECT_EQ(fiber.join(), "ECANCELED");
    runtime().run([&] {
      const Timeout timeout(200us);
      EXPECT_EQ(outcome(call()), "ETIMEDOUT");
    });
  }
}

TEST_P(Hooks, ACallThatNeedNotWaitSucceedsInAnInterruptedFiber) {
  runtime().run([] {
    Bound listener;
    const Link link = Link::local();
    const Link pipe = Link::pipe();
    const Fd client(socket(AF_INET, SOCK_STREAM, 0));
    ASSERT_EQ(connect(client.get(), listener.address(), listener.size), 0);
    pollfd entry = {listener.fd.get(), POLLIN, 0};
    ASSERT_EQ(poll(&entry, 1, -1), 1);

    const Timeout timeout(0s);
    for (int i = 0; i < 100; ++i) {
      for (const Link* each : {&link, &pipe}) {
        each->put("log");
        EXPECT_EQ(each->take(), "log");
      }
    }
    EXPECT_EQ(poll(&entry, 1, -1), 1);
    EXPECT_EQ(close(accept(listener.fd.get(), nullptr, nullptr)), 0);
    EXPECT_EQ(usleep(0), 0);
    addrinfo* list = nullptr;
    ASSERT_EQ(getaddrinfo("127.0.0.1", "80", nullptr, &list), 0);
    freeaddrinfo(list);

    const std::string flood(std::size_t{1} << 20, 'x');
    const ssize_t sent = write(link.out.get(), flood.data(), flood.size());
    EXPECT_GT(sent, 0);
    EXPECT_LT(sent, std::ssize(flood));
  });
}

TEST_P(Hooks, AFiberComesBackOnTheSameThread) {
  runtime().run([] {
    std::vector<Link> links;
    for (int i = 0; i < 6; ++i) links.push_back(Link::local());
    std::vector<Fiber<>> fibers;
    for (int i = 0; i < 6; ++i) {
      fibers.push_back(spawn([&, i] {
        for (int round = 0; round < 100; ++round) {
          const pid_t thread = gettid();
          links[(i + 1) % 6].put("x");
          EXPECT_EQ(links[i].take(1), "x");
          usleep(round % 2);
          EXPECT_EQ(gettid(), thread);
          this_fiber::yield();
        }
      }));
    }
    join_all(fibers);
  });
}

TEST_P(HooksOnOneWorker, BlockingCallsThatNeverHaveToWaitDoNotStarveOtherFibers) {
  const Link link = Link::local();
  link.put("x");
  char byte = 0;
  for (const Call& call : std::vector<Call>{[&] { return recv(link.in.get(), &byte, 1, MSG_PEEK); },
                                            [&] {
                                              pollfd entry = {link.in.get(), POLLIN, 0};
                                              return poll(&entry, 1, -1) +
                                                     recv(link.out.get(), &byte, 1, MSG_DONTWAIT);
                                            }}) {
    runtime().run([&] {
      bool woke = false;
      Fiber<> sleeper = spawn([&] { woke = usleep(100) == 0; });
      while (!woke) call();
    });
  }
}

TEST_P(Hooks, AWaitOnADescriptorThatIsReadyInAnotherWayDoesNotSpin) {
  Link link = Link::tcp();
  link.put("abc");
  pollfd entry = {link.in.get(), POLLRDHUP, 0};
  Fiber<std::string> poller = start(runtime(), [&] { return poll(&entry, 1, -1); });
  std::array<char, 8> buffer = {};
  Fiber<std::string> peeker = start(
      runtime(), [&] { return recv(link.in.get(), buffer.data(), 8, MSG_PEEK | MSG_WAITALL); });
  link.out.close();
  EXPECT_EQ(poller.join(), "1");
  EXPECT_EQ(peeker.join(), "3");
}

TEST_P(HooksOnOneWorker, ReadersAndAcceptorsTakeTurnsAndAllAreServed) {
  constexpr int kWaiters = 100;
  const Link link = Link::local(SOCK_DGRAM);
  Bound listener(SOCK_STREAM, kWaiters);
  const auto expect_turns = [&](const Call& wait, const Call& event) {
    std::atomic<int> served = 0;
    std::vector<Fiber<>> waiters(kWaiters);
    for (Fiber<>& waiter : waiters) waiter = runtime().spawn([&] { served += wait() >= 0; });
    settle();
    const std::uint64_t before = runtime().stats()[0].switches;
    for (int count = 1; count <= kWaiters / 2; ++count) {
      EXPECT_GE(event(), 0);
      settle();
      EXPECT_EQ(served, count);
    }
    EXPECT_LT(runtime().stats()[0].switches - before, 10 * kWaiters);
    for (int count = 0; count < kWaiters / 2; ++count) EXPECT_GE(event(), 0);
    join_all(waiters);
    EXPECT_EQ(served, kWaiters);
  };
  expect_turns(waits_on(link)[0], [&] { return write(link.out.get(), "x", 1); });
  expect_turns([&] { return Fd(accept(listener.fd.get(), nullptr, nullptr)).get(); },
               [&] {
                 const Fd client(socket(AF_INET, SOCK_STREAM, 0));
                 return connect(client.get(), listener.address(), listener.size);
               });
}

TEST_P(Hooks, TakingANumberAwayWakesItsWaitersAndSparesItsNextFile) {
  const std::vector<std::function<void(int, int)>> takers = {
      [](int fd, int) { close(fd); }, [](int fd, int next) { dup2(next, fd); },
      [](int fd, int next) { dup3(next, fd, 0); }, [](int fd, int) { close_range(fd, fd, 0); },
      [](int fd, int) { fclose(fdopen(fd, "r")); }};
  for (const auto& take_away : takers) {
    const Link link = Link::local();
    const Link next = Link::local();
    next.put("not theirs");
    std::vector<Fiber<std::string>> waiters;
    for (const Call& call : waits_on(link)) waiters.push_back(start(runtime(), call));
    runtime().run([&] {
      take_away(link.in.get(), next.in.get());
      syscall(SYS_dup3, next.in.get(), link.in.get(), 0);
    });
    for (Fiber<std::string>& waiter : waiters) EXPECT_EQ(waiter.join(), "EBADF");
    EXPECT_EQ(link.take(), "not theirs");
  }
}

// Beneath the hook, the close is held up until the reader has gone round again.
TEST(HooksAndClose, ACallThatBeginsDuringACloseIsNotLeftWaiting) {
  static std::atomic<int> reads = 0;
  static decltype(&close) in_libc = nullptr;
  Runtime runtime({.workers = 1, .hooks = true});
  Link link = Link::local();
  const Call read_a_byte = waits_on(link)[0];
  Fiber<std::string> reader = start(runtime, [&] {
    read_a_byte();
    ++reads;
    return read_a_byte();
  });
  in_libc = detail::hooks::real::close.exchange([](int fd) {
    while (reads == 0) std::this_thread::yield();
    dawdle();
    return in_libc(fd);
  });
  link.in.close();
  detail::hooks::real::close.exchange(in_libc);
  EXPECT_EQ(reader.join(), "EBADF");
}

// Beneath the hook, the close that frees the socket is held up, as the kernel would hold it.
TEST(HooksAndClose, ACloseThatLingersDoesNotHoldUpTheNextFileToGetItsNumber) {
  static decltype(&close) in_libc = nullptr;
  static std::function<void()> while_lingering;
  Runtime runtime({.workers = 1, .hooks = true});
  Link lingering = Link::local();
  const Link other = Link::local();
  const int fd = lingering.in.get();
  const linger option = {.l_onoff = 1, .l_linger = 30};
  ASSERT_EQ(setsockopt(fd, SOL_SOCKET, SO_LINGER, &option, sizeof option), 0);
  const auto write_a_byte = [&] { EXPECT_EQ(runtime.run([fd] { return write(fd, "x", 1); }), 1); };
  write_a_byte();
  while_lingering = [&] {
    pollfd peer = {lingering.out.get(), 0, 0};
    if (poll(&peer, 1, 0) == 0) return;  // The socket is still open.
    ASSERT_EQ(fcntl(other.out.get(), F_DUPFD_CLOEXEC, fd), fd);
    write_a_byte();
  };
  const auto close_and_linger = [](int number) {
    const int result = in_libc(number);
    while_lingering();
    return result;
  };
  in_libc = detail::hooks::real::close.exchange(close_and_linger);
  detail::libc.close = close_and_linger;
  lingering.in.close();
  detail::libc.close = in_libc;
  detail::hooks::real::close.exchange(in_libc);
  EXPECT_EQ(other.take(), "x");
  close(fd);
}

TEST_P(Hooks, ADupThatFailsDisturbsNoWaiter) {
  const Link link = Link::local();
  Fiber<std::string> waiter = start(runtime(), waits_on(link)[0]);
  EXPECT_EQ(outcome(dup2(999, link.in.get())), "EBADF");
  EXPECT_EQ(dup2(link.in.get(), link.in.get()), link.in.get());
  EXPECT_EQ(outcome(dup3(link.out.get(), link.in.get(), -1)), "EINVAL");
  close_range(link.in.get(), link.in.get(), CLOSE_RANGE_CLOEXEC);
  link.put("x");
  EXPECT_EQ(waiter.join(), "1");
}

TEST_P(Hooks, AStreamLetsGoOfANumberThatIsClosedUnderIt) {
  StreamPair pair = StreamPair::connect();
  const Link next = Link::local();
  const int fd = pair.client.fd();
  auto reader = runtime().spawn([&] { return read_some(pair.client); });
  settle();
  const Fd reused(dup2(next.in.get(), fd));
  EXPECT_ERRNO(reader.join(), EBADF);
  pair.client.close();
  EXPECT_GE(fcntl(fd, F_GETFD), 0);
}

TEST_P(Hooks, PollWorksOnAStreamsOwnDescriptor) {
  StreamPair pair = StreamPair::connect();
  for (int round = 0; round < 3; ++round) {
    pollfd entry = {pair.server.fd(), POLLIN, 0};
    Fiber<std::string> poller = start(runtime(), [&] { return poll(&entry, 1, -1); });
    ASSERT_OK(pair.client.write_all("x"));
    EXPECT_EQ(poller.join(), "1");
    EXPECT_EQ(read_some(pair.server).value(), "x");
  }
}

TEST_P(Hooks, ANumberThatWasClosedUnseenServesItsNextFile) {
  const Link link = Link::local();
  for (int round = 0; round < 4; ++round) {
    const Link next = round % 2 == 0 ? Link::pipe() : Link::local();
    syscall(SYS_dup3, next.in.get(), link.in.get(), 0);
    Fiber<std::string> waiter = start(runtime(), waits_on(link)[0]);
    next.put("x");
    EXPECT_EQ(waiter.join(), "1");
  }
}

// After a read that had to wait, the hooks expect the next one to.
TEST_P(Hooks, AReadThatIsExpectedToWaitStillFindsWhatIsThere) {
  const std::vector<std::function<std::string(const Link&)>> second_reads = {
      [](const Link& link) {
        link.put("there");
        EXPECT_OK(wait_readable(link.in.get()));
        const Timeout timeout(0s);
        return link.take();
      },
      [](const Link& link) {
        const Fd file(memfd_create("file", 0));
        EXPECT_EQ(pwrite(file.get(), "there", 5, 0), 5);
        syscall(SYS_dup3, file.get(), link.in.get(), 0);
        return link.take();
      },
      [](const Link& link) {
        link.put("there");
        EXPECT_OK(wait_readable(link.in.get()));
        set_option(link.in.get(), SO_RCVLOWAT, 100);
        return link.take(5);
      },
      [](const Link& link) {
        Event reported;
        auto watcher = Watcher::create(Runtime::current(), link.in.get(),
                                       {.on_read = [&] { reported.set(); }});
        EXPECT_OK(watcher->enable(Interest::read));
        link.put("there");
        EXPECT_OK(reported.wait());
        return link.take();
      }};
  for (const auto& second_read : second_reads) {
    const Link link = Link::tcp();
    Fiber<std::string> first = start(runtime(), [&] { return std::ssize(link.take()); });
    link.put("x");
    EXPECT_EQ(first.join(), "1");
    EXPECT_EQ(runtime().run([&] { return second_read(link); }), "there");
  }
}

TEST_P(HooksOnOneWorker, AFiberThatHoldsAThreadsLockIsNotParked) {
  runtime().run([] {
    std::recursive_timed_mutex mutex;
    std::shared_timed_mutex shared;
    {
      const std::unique_lock outer(mutex);
      {
        const std::unique_lock inner(mutex, 1s);
      }
      EXPECT_FALSE(sleep_parks());
    }
    {
      const std::shared_lock lock(shared);
      EXPECT_FALSE(sleep_parks());
    }
    {
      const std::unique_lock lock(shared, std::try_to_lock);
      EXPECT_FALSE(sleep_parks());
    }
    flockfile(stderr);
    EXPECT_FALSE(sleep_parks());
    funlockfile(stderr);
    std::once_flag once;
    std::call_once(once, [] { EXPECT_FALSE(sleep_parks()); });
    EXPECT_TRUE(sleep_parks());
  });
}

TEST(HooksInInitialisers, FibersThatMeetAtAStaticInitialiserDoNotDeadlock) {
  Runtime({.workers = 1, .hooks = true}).run([] {
    const auto use = [] {
      static int attempts = 0;
      static const int value = [] {
        usleep(100);
        return ++attempts == 1 ? throw std::runtime_error("first") : attempts;
      }();
      return value;
    };
    EXPECT_THROW(use(), std::runtime_error);
    Fiber<int> other = spawn(use);
    EXPECT_EQ(use(), 2);
    EXPECT_EQ(other.join(), 2);
    EXPECT_TRUE(sleep_parks());
  });
}

TEST(HooksInInitialisers, ALibraryThatIsLoadedOrUnloadedLetsNoOtherFiberIn) {
  Runtime({.workers = 1, .hooks = true}).run([] {
    bool ran = false;
    const Fiber<> other = spawn([&] { ran = true; });
    void* library = dlopen(SLEEPY_LIBRARY, RTLD_NOW);
    ASSERT_NE(library, nullptr) << dlerror();
    EXPECT_EQ(dlclose(library), 0);
    EXPECT_FALSE(ran);
    EXPECT_TRUE(sleep_parks());
  });
}

TEST_P(Hooks, APoolWithAConditionVariableServesFibersAndThreads) {
  std::mutex mutex;
  std::condition_variable returned;
  int free = 2;
  int uses = 0;
  const auto user = [&] {
    for (int round = 0; round < 10; ++round) {
      std::unique_lock lock(mutex);
      returned.wait(lock, [&] { return free > 0; });
      --free;
      lock.unlock();
      usleep(50);
      lock.lock();
      ++free;
      ++uses;
      round % 3 == 0 ? returned.notify_all() : returned.notify_one();
    }
  };
  std::vector<Fiber<>> fibers;
  for (int i = 0; i < 7; ++i) fibers.push_back(runtime().spawn(user));
  user();
  join_all(fibers);
  EXPECT_EQ(uses, 80);
}

TEST_P(HooksOnOneWorker, ATimedConditionWaitParksUntilItsTime) {
  runtime().run([] {
    std::mutex mutex;
    std::condition_variable never;
    std::unique_lock lock(mutex);
    bool ran = false;
    const Fiber<> other = spawn({.worker = 0}, [&] { ran = std::unique_lock(mutex).owns_lock(); });
    EXPECT_EQ(never.wait_for(lock, 5ms), std::cv_status::timeout);
    EXPECT_EQ(never.wait_until(lock, std::chrono::system_clock::now() + 1ms),
              std::cv_status::timeout);
    EXPECT_TRUE(ran);
    EXPECT_FALSE(sleep_parks());
  });
}

TEST(HooksOptIn, LinkingThemChangesNothingByItself) {
  EXPECT_FALSE(Runtime({.workers = 1}).run(sleep_parks));
}

TEST(HooksOptIn, AFibersChoiceOverridesTheRuntimesAndPassesToItsChildren) {
  const auto parks_in_descendants = [] {
    bool parks = false;
    EXPECT_OK(
        with_scope([&](Scope& scope) { scope.spawn([&] { parks = spawn(sleep_parks).join(); }); }));
    return parks;
  };
  for (const bool on : {false, true}) {
    Runtime runtime({.workers = 1, .hooks = !on});
    EXPECT_EQ(runtime.run(parks_in_descendants), !on);
    EXPECT_EQ(runtime.spawn({.hooks = on}, sleep_parks).join(), on);
    EXPECT_EQ(runtime.spawn({.hooks = on}, parks_in_descendants).join(), on);
  }
}

// It sends each fiber on to another worker than the one where it last ran.
class Restless final : public Policy {
 public:
  explicit Restless(std::atomic<int>& wakeups) : wakeups_(wakeups) {}
  void start(Workers /*workers*/) override {}
  int enqueue(Runnable& fiber, Wakeup /*wakeup*/) override {
    wakeups_ += fiber.started() ? 1 : 0;
    const int worker = fiber.worker() == 0 ? 1 : 0;
    queues_[worker].push(fiber);
    return worker;
  }
  Runnable* dequeue(int worker) override { return queues_[worker].pop(); }

 private:
  std::atomic<int>& wakeups_;
  std::array<SharedQueue, 2> queues_;
};

TEST(HooksAndPolicies, AHookedWaitEndsThroughThePolicyAndOnItsOwnThread) {
  constexpr int kSleeps = 5;
  std::atomic<int> wakeups = 0;
  Runtime({.workers = 2, .policy = std::make_unique<Restless>(wakeups), .hooks = true}).run([] {
    const int worker = this_fiber::worker();
    for (int sleep = 0; sleep < kSleeps; ++sleep) {
      usleep(1000);
      EXPECT_EQ(this_fiber::worker(), worker);
    }
  });
  EXPECT_GE(wakeups, kSleeps);
}

TEST(HooksOptIn, BlocksNestAndDoNotReachSpawnedFibers) {
  const hooks::On on_a_thread;
  Runtime({.workers = 1}).run([] {
    {
      const hooks::On outer;
      {
        const hooks::Off off;
        {
          const hooks::On inner;
          EXPECT_TRUE(sleep_parks());
        }
        EXPECT_FALSE(sleep_parks());
      }
      EXPECT_TRUE(sleep_parks());
      EXPECT_FALSE(spawn(sleep_parks).join());
    }
    EXPECT_FALSE(sleep_parks());
  });
}

TEST(HooksOptIn, ASuspendedCoroutineTakesItsBlockAlong) {
  Runtime({.workers = 1}).run([] {
    Coroutine coroutine([] {
      const hooks::On on;
      Coroutine::suspend();
      EXPECT_TRUE(sleep_parks());
    });
    coroutine.resume();
    EXPECT_FALSE(sleep_parks());
    coroutine.resume();
    EXPECT_FALSE(sleep_parks());
  });
}

TEST(HooksOptIn, ACallbackFollowsTheRuntimeWhoeverSetsItOff) {
  Runtime runtime({.workers = 1});
  bool parks = true;
  const auto set_off = [&] { return post(runtime, 0, [&] { parks = sleep_parks(); }); };
  EXPECT_OK(runtime.spawn({.hooks = true}, set_off).join());
  EXPECT_OK(runtime.drain());
  EXPECT_FALSE(parks);
}

std::atomic<bool> handler_passed_through = false;
sigjmp_buf outside_handler;

void sleep_in_handler(int /*signal*/) {
  handler_passed_through = interrupted_sleep_passes_through();
}

TEST(HooksAndSignals, CallsInAHandlerPassThrough) {
  struct sigaction action = {};
  action.sa_flags = SA_SIGINFO | SA_NODEFER;
  action.sa_sigaction = [](int signal, siginfo_t* info, void*) {
    if (info->si_signo == signal) sleep_in_handler(signal);
  };
  const auto check = [] {
    Runtime({.workers = 1, .hooks = true}).run([] {
      const Timeout timeout(0s);
      raise(SIGUSR1);
      EXPECT_TRUE(handler_passed_through.exchange(false));
      EXPECT_FALSE(interrupted_sleep_passes_through());
    });
  };
  signal(SIGUSR1, sleep_in_handler);
  check();
  struct sigaction former = {};
  sigaction(SIGUSR1, &action, &former);
  EXPECT_EQ(former.sa_handler, &sleep_in_handler);
  check();
  const struct sigaction plain = former;
  sigaction(SIGUSR1, &plain, &former);
  EXPECT_EQ(former.sa_sigaction, action.sa_sigaction);
  EXPECT_EQ(signal(SIGUSR1, SIG_DFL), &sleep_in_handler);
}

TEST(HooksAndSignals, TheyApplyAgainAfterAJumpOutOfAHandler) {
  signal(SIGPIPE, [](int) { siglongjmp(outside_handler, 1); });
  Runtime({.workers = 1, .hooks = true}).run([] {
    Link link = Link::local();
    link.in.close();
    if (sigsetjmp(outside_handler, 1) == 0) {
      std::ignore = write(link.out.get(), "x", 1);
      ADD_FAILURE() << "the handler did not jump";
    }
    EXPECT_TRUE(sleep_parks());
  });
  signal(SIGPIPE, SIG_DFL);
}

// The child closes what a fiber of its parent is waiting on.
void expect_harmless_child(bool shares_memory) {
  Runtime runtime({.workers = 1, .hooks = true});
  const Link link = Link::local();
  Fiber<std::string> waiter = start(runtime, waits_on(link)[0]);
  runtime.run([&] {
    const Timeout timeout(0s);
    const pid_t child = shares_memory ? vfork() : fork();
    if (child == 0) _exit(close(link.in.get()) == 0 && interrupted_sleep_passes_through() ? 7 : 1);
    int status = 0;
    {
      const Shield shield;
      waitpid(child, &status, 0);
    }
    EXPECT_EQ(WEXITSTATUS(status), 7);
    EXPECT_FALSE(interrupted_sleep_passes_through());
  });
  link.put("x");
  EXPECT_EQ(waiter.join(), "1");
}

TEST(HooksAndForks, AForkedChildPassesThroughAndLeavesItsParentAlone) {
  expect_harmless_child(false);
}

TEST(HooksAndForks, SoDoesAChildThatSharesItsMemory) { expect_harmless_child(true); }

TEST(HooksAndForks, AStreamInAChildLetsGoOfANumberThatIsClosedThere) {
  const auto pair = UnixStream::pair().value();
  const pid_t child = fork();
  if (child == 0) _exit(close(pair.first.fd()) == 0 && pair.first.fd() < 0 ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(HooksAndForks, AConditionThatAChildSignalsWakesNoFiberOfItsParents) {
  Runtime runtime({.workers = 1, .hooks = true});
  std::mutex mutex;
  std::condition_variable changed;
  bool done = false;
  const Fiber<> waiter = runtime.spawn([&] {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return done; });
  });
  settle();
  const pid_t child = fork();
  if (child == 0) {
    changed.notify_all();
    _exit(runtime.stats().front().fibers_runnable == 0 ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  const std::lock_guard lock(mutex);
  done = true;
  changed.notify_all();
}

TEST(HooksAndForksDeathTest, CallsPassThroughOnceAFiberHasCalledExit) {
  const auto exit_from_fiber = [] {
    std::atexit([] { _exit(interrupted_sleep_passes_through() ? 7 : 1); });
    const Timeout timeout(0s);
    errx(0, "libc calls exit");
  };
  EXPECT_EXIT(Runtime({.workers = 1, .hooks = true}).run(exit_from_fiber),
              ::testing::ExitedWithCode(7), "");
}

// Until a process has forked or accepted on a plain thread, fibers accept on their own workers.
void accept_among_fibers_alone() {
  Runtime({.workers = 3, .policy = fifo(), .hooks = true}).run([] {
    Bound listener;
    std::vector<Fiber<std::string>> acceptors;
    for (int worker = 0; worker < 6; ++worker) {
      acceptors.push_back(spawn({.worker = worker % 3}, [&] {
        while (close(accept(listener.fd.get(), nullptr, nullptr)) == 0) continue;
        return this_fiber::check().ok() ? "failed" : std::string("interrupted");
      }));
    }
    for (int i = 0; i < 200; ++i) {
      const Link client = {Fd(socket(AF_INET, SOCK_STREAM, 0)), Fd()};
      ASSERT_EQ(connect(client.in.get(), listener.address(), listener.size), 0);
      ASSERT_EQ(client.take(), "0");
    }
    EXPECT_LE(threads().size(), 6U);  // The workers, the monitor, main, and one of a sanitizer's.
    for (auto& acceptor : acceptors) acceptor.cancel();
    for (auto& acceptor : acceptors) EXPECT_EQ(acceptor.join(), "interrupted");
  });
}

TEST(HooksAndAcceptDeathTest, AcceptorsThatLoseARaceDoNotBlockTheirWorkers) {
  EXPECT_PASSES_IN_CHILD(accept_among_fibers_alone());
}

void expect_rivals_after(void (*start_a_process)()) {
  EXPECT_FALSE(detail::hooks::listeners_may_be_shared);
  start_a_process();
  EXPECT_TRUE(detail::hooks::listeners_may_be_shared);
}

template <decltype(&posix_spawn) spawn_process>
void spawn_true() {
  std::string name = "/bin/true";
  const std::array<char*, 2> arguments = {name.data(), nullptr};
  pid_t child = 0;
  ASSERT_EQ(spawn_process(&child, name.c_str(), nullptr, nullptr, arguments.data(), environ), 0);
  EXPECT_EQ(waitpid(child, nullptr, 0), child);
}

TEST(HooksAndAcceptDeathTest, AChildThatIsStartedWithoutForkCountsAsARival) {
  for (const auto start_a_process :
       {spawn_true<posix_spawn>, spawn_true<posix_spawnp>, +[] { EXPECT_EQ(system("true"), 0); },
        +[] { EXPECT_EQ(pclose(popen("true", "r")), 0); }}) {
    EXPECT_PASSES_IN_CHILD(expect_rivals_after(start_a_process));
  }
}

// Beneath the hook, a rival takes each connection first.
TEST(HooksAndAccept, AnAcceptThatARivalHasBeatenCanStillBeEnded) {
  static decltype(&accept) in_libc = nullptr;
  in_libc = detail::hooks::real::accept.exchange([](int fd, sockaddr*, socklen_t*) {
    close(in_libc(fd, nullptr, nullptr));
    return in_libc(fd, nullptr, nullptr);
  });
  accept4(-1, nullptr, nullptr, 0);  // On a plain thread, which announces a rival.
  Runtime runtime({.workers = 1, .hooks = true});
  for (const std::string_view ending : {"ECANCELED", "EBADF", "0"}) {
    Bound listener;
    const int fd = listener.fd.get();
    Fiber<std::string> acceptor = start(runtime, [fd] {
      const int accepted = accept(fd, nullptr, nullptr);
      return accepted < 0 ? -1 : close(accepted);
    });
    const auto visit = [&] {
      const Link client = {Fd(socket(AF_INET, SOCK_STREAM, 0)), Fd()};
      EXPECT_EQ(connect(client.in.get(), listener.address(), listener.size), 0);
      EXPECT_EQ(client.take(), "0");
    };
    runtime.run(visit);
    if (ending == "ECANCELED") acceptor.cancel();
    if (ending == "EBADF") listener.fd.close();
    if (ending == "0") visit();
    EXPECT_EQ(acceptor.join(), ending);
  }
  detail::hooks::real::accept.exchange(in_libc);
}

// Nothing in this process has set a timeout.
void read_with_an_inherited_timeout() {
  const Link link = Link::local();
  syscall(SYS_setsockopt, link.in.get(), SOL_SOCKET, SO_RCVTIMEO, &kMoment, sizeof kMoment);
  EXPECT_EQ(Runtime({.workers = 1, .hooks = true}).run([&] { return link.take(); }), "EAGAIN");
}

TEST(HooksAndOptionsDeathTest, ATimeoutThatWasSetElsewhereIsFound) {
  EXPECT_PASSES_IN_CHILD(read_with_an_inherited_timeout());
}

// Stands beneath the hook in place of libc's, so no query leaves the program.
Gate* slow_resolver = nullptr;
std::string resolved_name;

TEST(HooksAndNames, AnInterruptedLookupIsLeftBehindWithItsOwnArguments) {
  Gate gate;
  slow_resolver = &gate;
  static std::atomic<bool> finished = false;
  auto* in_libc = detail::hooks::real::getaddrinfo.exchange(
      [](const char* host, const char*, const addrinfo*, addrinfo**) {
        slow_resolver->block_until_open();
        resolved_name = host;
        finished = true;
        return EAI_NONAME;
      });
  Runtime({.workers = 1, .hooks = true}).run([] {
    std::string name = "a name that is too long to be stored inline.test";
    addrinfo* list = nullptr;
    Timeout timeout(1h);
    const Fiber<> impatient = spawn([&] { timeout.reset(0s); });
    EXPECT_EQ(getaddrinfo(name.c_str(), nullptr, nullptr, &list), EAI_SYSTEM);
    EXPECT_EQ(errno, ETIMEDOUT);
    name.assign(name.size(), '?');
  });
  gate.open();
  ASSERT_TRUE(eventually([] { return finished.load(); }));
  EXPECT_EQ(resolved_name, "a name that is too long to be stored inline.test");
  detail::hooks::real::getaddrinfo.exchange(in_libc);
}

TEST_P(HooksOnOneWorker, EachFiberKeepsItsOwnAnswerFromGethostbyname) {
  runtime().run([] {
    const hostent* own = gethostbyname("127.0.0.1");
    spawn([] { EXPECT_STREQ(gethostbyname("127.0.0.2")->h_name, "127.0.0.2"); }).join();
    EXPECT_STREQ(own->h_name, "127.0.0.1");
  });
  EXPECT_STREQ(runtime().run([] { return gethostbyname("127.0.0.3"); })->h_name, "127.0.0.3");
}

}  // namespace
}  // namespace fiberio::test
