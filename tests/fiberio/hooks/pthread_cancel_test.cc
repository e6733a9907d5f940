// Each scenario is played by a thread that gets cancelled: first on its own stack, and then inside
// Runtime::run, with and without use_caller. The accounts must be equal.

#include <cxxabi.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/wait.h>

#include <future>
#include <latch>
#include <mutex>

#include <absl/cleanup/cleanup.h>

#include "fiberio/hooks/scenario.h"
#include "support/scale.h"

namespace fiberio::test {

void call_with_c_cleanup(void (*body)(void*), void (*cleanup)(void*), void* argument);

namespace {

using Steps = std::function<void()>;

void with_c_cleanup(const Steps& cleanup, const Steps& body) {
  std::array<const Steps*, 2> both = {&body, &cleanup};
  call_with_c_cleanup([](void* steps) { (*static_cast<const Steps**>(steps)[0])(); },
                      [](void* steps) { (*static_cast<const Steps**>(steps)[1])(); },
                      static_cast<void*>(both.data()));
}

pthread_t start_pthread(Steps& steps) {
  pthread_t thread = {};
  const auto start = [](void* each) -> void* { return (*static_cast<Steps*>(each))(), nullptr; };
  EXPECT_EQ(pthread_create(&thread, nullptr, start, &steps), 0);
  return thread;
}

bool ends_cancelled(pthread_t thread) {
  void* value = nullptr;
  EXPECT_EQ(pthread_join(thread, &value), 0);
  return value == PTHREAD_CANCELED;
}

// What a scenario has of the test that cancels it.
struct Victim {
  void note(const std::string& seen) { account += seen + "; "; }
  [[nodiscard]] auto note_at_exit(const char* seen) {
    return absl::Cleanup([this, seen] { note(seen); });
  }
  // The request comes a moment after this.
  void invite() { invited.count_down(); }
  // This is no cancellation point.
  void invite_and_await() { invite(), requested.wait(); }

  std::string account;
  std::latch invited{1};
  std::latch requested{1};
};

class PthreadCancel : public Behaviour {
 protected:
  using Scenario = std::function<void(Victim&)>;

  static RuntimeOptions hooked(bool use_caller) {
    RuntimeOptions chosen = options();
    chosen.hooks = true;
    chosen.use_caller = use_caller;
    return chosen;
  }

  static std::string account_of(const Scenario& scenario) {
    Victim victim;
    Steps steps = [&] {
      const auto outermost = victim.note_at_exit("thread");
      scenario(victim);
      victim.note("returned");
    };
    const pthread_t thread = start_pthread(steps);
    victim.invited.wait();
    dawdle();
    EXPECT_EQ(pthread_cancel(thread), 0);
    victim.requested.count_down();
    victim.note(ends_cancelled(thread) ? "cancelled" : "ended");
    return victim.account;
  }

  static void expect_in_run(const std::string& expected, const Scenario& scenario) {
    for (const bool use_caller : {false, true}) {
      const auto in_run = [&](Victim& victim) {
        Runtime(hooked(use_caller)).run([&] { scenario(victim); });
      };
      EXPECT_EQ(account_of(in_run), expected) << "use_caller is " << use_caller;
    }
  }

  static void expect_as_on_a_thread(const std::string& expected, const Scenario& scenario) {
    EXPECT_EQ(account_of(scenario), expected);
    expect_in_run(expected, scenario);
  }
};
INSTANTIATE_TEST_SUITE_P(, PthreadCancel, ::testing::ValuesIn(configs({2})),
                         ::testing::PrintToStringParamName());

TEST_P(PthreadCancel, EachKindOfWaitIsACancellationPoint) {
  const Link link = Link::pipe();
  std::array<sem_t, 2> semaphores = {};
  sem_init(semaphores.data(), 0, 0);
  sem_init(&semaphores[1], 1, 0);
  pollfd entry = {.fd = link.in.get(), .events = POLLIN, .revents = 0};
  const pid_t child = fork();
  if (child == 0) _exit(close(link.out.get()) + static_cast<int>(read(link.in.get(), &entry, 1)));
  std::latch release(1);
  std::thread other([&] { release.wait(); });
  std::vector<Steps> waits = {
      [&] { waitpid(child, nullptr, 0); },  [] { sleep(3600); },
      [&] { std::ignore = link.take(); },   [&] { poll(&entry, 1, -1); },
      [&] { sem_wait(semaphores.data()); }, [&] { sem_wait(&semaphores[1]); },
  };
  // ThreadSanitizer's own pthread_join cannot be cancelled, on any thread.
  if (!kSanitized) waits.emplace_back([&] { pthread_join(other.native_handle(), nullptr); });
  for (const Steps& wait : waits) {
    expect_in_run("destructor; thread; cancelled; ", [&](Victim& victim) {
      const auto inner = victim.note_at_exit("destructor");
      victim.invite();
      wait();
      victim.note("woke");
    });
  }
  link.put("x");
  EXPECT_EQ(waitpid(child, nullptr, 0), child);
  release.count_down();
  other.join();
}

TEST_P(PthreadCancel, AConditionWaitTakesItsMutexBeforeTheHandlerRuns) {
  expect_as_on_a_thread("unlock 0; thread; cancelled; ", [](Victim& victim) {
    pthread_mutex_t mutex = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
    pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    pthread_mutex_lock(&mutex);
    const absl::Cleanup unlock = [&] {
      victim.note("unlock " + std::to_string(pthread_mutex_unlock(&mutex)));
    };
    victim.invite();
    for (;;) pthread_cond_wait(&never, &mutex);
  });
}

TEST_P(PthreadCancel, HandlersAndDestructorsRunInOrderAndMayWait) {
  const std::string order = "first; caught; C 0; second; C; third; thread; cancelled; ";
  expect_as_on_a_thread(order, [](Victim& victim) {
    const auto innermost = [&] {
      try {
        const auto first = victim.note_at_exit("first");
        victim.invite_and_await();
        pthread_testcancel();
      } catch (const abi::__forced_unwind&) {
        victim.note("caught");
        throw;
      }
    };
    const auto third = victim.note_at_exit("third");
    with_c_cleanup([&] { victim.note("C"); },
                   [&] {
                     const auto second = victim.note_at_exit("second");
                     with_c_cleanup([&] { victim.note("popped"); }, [] {});
                     with_c_cleanup([&] { victim.note("C " + outcome(usleep(100))); }, innermost);
                   });
  });
}

TEST_P(PthreadCancel, ARequestWaitsWhileCancellationIsDisabled) {
  expect_as_on_a_thread("slept 0; was disabled; thread; cancelled; ", [](Victim& victim) {
    int former = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &former);
    victim.invite_and_await();
    pthread_testcancel();
    victim.note("slept " + outcome(usleep(100)));
    pthread_setcancelstate(former, &former);
    if (former == PTHREAD_CANCEL_DISABLE) victim.note("was disabled");
    usleep(100);
    victim.note("woke");
  });
  expect_as_on_a_thread("returned; thread; ended; ", [](Victim& victim) {
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
    victim.invite_and_await();
  });
}

TEST_P(PthreadCancel, ACallThatNeedNotWaitIsACancellationPointEvenUnderALock) {
  const Link link = Link::pipe();
  link.put("kept");
  for (const bool holds_lock : {false, true}) {
    const auto steps = [&](Victim& victim) {
      std::mutex mutex;
      std::unique_lock lock(mutex, std::defer_lock);
      if (holds_lock) lock.lock();
      victim.invite_and_await();
      victim.note(link.take(1));
    };
    // ThreadSanitizer sees no unlock on a plain thread that was cancelled inside read.
    kSanitized ? expect_in_run("thread; cancelled; ", steps)
               : expect_as_on_a_thread("thread; cancelled; ", steps);
  }
  EXPECT_EQ(link.take(), "kept");
}

TEST_P(PthreadCancel, AWaitForAFutureIsNoCancellationPoint) {
  expect_as_on_a_thread("timed out; thread; cancelled; ", [](Victim& victim) {
    std::promise<void> promise;
    victim.invite_and_await();
    if (promise.get_future().wait_for(1ms) == std::future_status::timeout) victim.note("timed out");
    pthread_testcancel();
  });
}

TEST_P(PthreadCancel, FiberiosOwnWaitsGoOnAndRunActsOnTheRequestAtItsEnd) {
  expect_in_run("slept; thread; cancelled; ", [](Victim& victim) {
    victim.invite_and_await();
    if (this_fiber::sleep_for(100us).ok()) victim.note("slept");
  });
}

TEST_P(PthreadCancel, ItPassesThroughTimeoutsShieldsAndScopes) {
  expect_in_run("ETIMEDOUT; child; thread; cancelled; ", [](Victim& victim) {
    {
      const Timeout timeout(100us);
      victim.note(outcome(poll(nullptr, 0, -1)));
    }
    with_scope([&](Scope& scope) {
      scope.spawn([&] { sleep_for_ever().IgnoreError(), victim.note("child"); });
      const Shield shield;
      const Timeout timeout(1h);
      victim.invite();
      poll(nullptr, 0, -1);
    }).IgnoreError();
  });
}

TEST_P(PthreadCancel, OtherFibersKeepTheirCleanupHandlersAndTheRuntimeGoesOn) {
  Runtime shared(hooked(false));
  Event has_pushed;
  Event may_pop;
  Fiber<> other;
  const std::string account = account_of([&](Victim& victim) {
    const auto bystander = [&] {
      with_c_cleanup([&] { victim.note("other's"); },
                     [&] { has_pushed.set(), may_pop.wait().IgnoreError(); });
    };
    shared.run([&] {
      with_c_cleanup([&] { victim.note("own"); },
                     [&] {
                       other = spawn(bystander);
                       has_pushed.wait().IgnoreError();
                       victim.invite();
                       sleep(3600);
                     });
    });
  });
  EXPECT_EQ(account, "own; thread; cancelled; ");
  may_pop.set();
  other.join();
  EXPECT_EQ(shared.run([] { return usleep(100); }), 0);
}

TEST_P(PthreadCancel, ARequestMayComeAtAnyMoment) {
  for (int round = 0; round < scaled(40); ++round) {
    Steps steps = [&] {
      for (;;) Runtime(hooked(round % 2 == 0)).run([] { usleep(10); });
    };
    const pthread_t thread = start_pthread(steps);
    usleep(round * 20);
    EXPECT_EQ(pthread_cancel(thread), 0);
    EXPECT_TRUE(ends_cancelled(thread));
  }
}

TEST_P(PthreadCancel, TheFiberOfARunMayCancelItself) {
  Steps steps = [] {
    Runtime(hooked(false)).run([] { pthread_cancel(pthread_self()), sleep(3600); });
  };
  EXPECT_TRUE(ends_cancelled(start_pthread(steps)));
}

TEST_P(PthreadCancel, AWorkersThreadIsRefused) {
  Runtime runtime(hooked(false));
  const pthread_t worker = runtime.spawn({.worker = 0}, pthread_self).join();
  ::testing::internal::CaptureStderr();
  EXPECT_EQ(pthread_cancel(worker), EPERM);
  EXPECT_NE(::testing::internal::GetCapturedStderr().find("Fiber::cancel"), std::string::npos);
  EXPECT_EQ(runtime.spawn({.worker = 0}, [] { return usleep(100); }).join(), 0);
}

}  // namespace
}  // namespace fiberio::test
