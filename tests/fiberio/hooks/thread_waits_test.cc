// Waits for other threads: semaphores, joins and futures. On one worker, a wait that kept the
// worker would hang these, since what it waits for always needs another part to run.

#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <threads.h>

#include <atomic>
#include <csignal>
#include <future>
#include <latch>
#include <memory>
#include <mutex>

#include <fiberio/hooks.h>

#include "fiberio/hooks/scenario.h"

namespace fiberio::test {
namespace {

FIBERIO_HOOKED_SUITE(ThreadWaits, 1, 3);

struct PosixSemaphore {
  explicit PosixSemaphore(int is_shared = 0) { sem_init(&value, is_shared, 0); }
  PosixSemaphore(const PosixSemaphore&) = delete;
  PosixSemaphore& operator=(const PosixSemaphore&) = delete;
  ~PosixSemaphore() { sem_destroy(&value); }

  sem_t value = {};
};

timespec time_from_now(clockid_t clock, std::chrono::nanoseconds delay) {
  timespec time = {};
  clock_gettime(clock, &time);
  const long nanoseconds = time.tv_nsec + delay.count();
  return {.tv_sec = time.tv_sec + (nanoseconds / std::nano::den),
          .tv_nsec = nanoseconds % std::nano::den};
}

void wait_in_each_way(Stage& stage, sem_t* semaphore) {
  const timespec real_hour = time_from_now(CLOCK_REALTIME, 1h);
  const timespec steady_hour = time_from_now(CLOCK_MONOTONIC, 1h);
  const auto post = [&] { dawdle(), sem_post(semaphore); };
  stage.together({[&] {
                    errno = EDOM;
                    NOTE(sem_wait(semaphore));
                    NOTE(errno == EDOM);
                  },
                  post});
  stage.together({[&] { NOTE(sem_timedwait(semaphore, &real_hour)); }, post});
  stage.together({[&] { NOTE(sem_clockwait(semaphore, CLOCK_MONOTONIC, &steady_hour)); }, post});

  const timespec soon = time_from_now(CLOCK_REALTIME, 1ms);
  const timespec invalid = {.tv_sec = 0, .tv_nsec = -1};
  NOTE(sem_timedwait(semaphore, &soon));
  NOTE(sem_timedwait(semaphore, &invalid));
  NOTE(sem_clockwait(semaphore, CLOCK_BOOTTIME, &soon));
  NOTE(sem_post(semaphore));
  NOTE(sem_timedwait(semaphore, &soon));
  NOTE(sem_trywait(semaphore));
}

SCENARIO_IN(ThreadWaits, ASemaphoreWaitEndsAtAPostOrOnTime) {
  for (const int is_shared : {0, 1}) {
    PosixSemaphore semaphore(is_shared);
    wait_in_each_way(stage, &semaphore.value);
  }
}

SCENARIO_IN(ThreadWaits, ASemaphoreIsALockAmongFibersAndThreads) {
  PosixSemaphore lock;
  sem_post(&lock.value);
  int count = 0;
  const auto work = [&] {
    for (int i = 0; i < 20; ++i) {
      sem_wait(&lock.value);
      const int seen = count;
      usleep(1);
      count = seen + 1;
      sem_post(&lock.value);
    }
  };
  std::thread thread(work);
  stage.together({work, work, work});
  thread.join();
  NOTE(count);
}

SCENARIO_IN(ThreadWaits, AWokenWaiterMayUnmapItsSemaphore) {
  for (int i = 0; i < 20; ++i) {
    auto* semaphore = static_cast<sem_t*>(
        mmap(nullptr, sizeof(sem_t), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    sem_init(semaphore, 0, 0);
    const std::jthread poster(sem_post, semaphore);
    NOTE(sem_wait(semaphore));
    sem_destroy(semaphore);
    munmap(semaphore, sizeof(sem_t));
  }
}

SCENARIO_IN(ThreadWaits, AnotherProcessPostsToASharedSemaphore) {
  auto* semaphore = static_cast<sem_t*>(
      mmap(nullptr, sizeof(sem_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  sem_init(semaphore, 1, 0);
  pid_t child = 0;
  stage.together({[&] { NOTE(sem_wait(semaphore)); },
                  [&] {
                    dawdle();
                    child = fork();
                    if (child == 0) _exit(sem_post(semaphore));
                  }});
  waitpid(child, nullptr, 0);
  munmap(semaphore, sizeof(sem_t));
}

// The signals go to the waiter's own thread, and so some land inside the hooks and the scheduler.
SCENARIO_IN(ThreadWaits, ASignalHandlerPostsToASemaphore) {
  constexpr int kPosts = 200;
  static PosixSemaphore posted;
  static std::atomic<int> posts;
  posts = 0;
  struct sigaction action = {};
  struct sigaction former = {};
  action.sa_handler = [](int) { sem_post(&posted.value), ++posts; };
  sigaction(SIGUSR1, &action, &former);
  std::thread sender([waiter = pthread_self()] {
    dawdle();
    for (int i = 0; i < kPosts; ++i) {
      pthread_kill(waiter, SIGUSR1);
      while (posts == i) std::this_thread::yield();
    }
  });
  int taken = 0;
  while (taken < kPosts) taken += sem_wait(&posted.value) == 0 ? 1 : 0;
  sender.join();
  sigaction(SIGUSR1, &former, nullptr);
  NOTE(sem_trywait(&posted.value));
}

void* return_when_released(void* latch) {
  static_cast<std::latch*>(latch)->wait();
  return latch;
}

SCENARIO_IN(ThreadWaits, AJoinEndsWithItsThreadOrOnTime) {
  const timespec hour = time_from_now(CLOCK_REALTIME, 1h);
  const std::vector<std::function<int(pthread_t, void**)>> joins = {
      pthread_join,
      [&](pthread_t thread, void** value) { return pthread_timedjoin_np(thread, value, &hour); },
#ifndef FIBERIO_TEST_SANITIZED  // TSan does not know this one for a join.
      [&](pthread_t thread, void** value) {
        return pthread_clockjoin_np(thread, value, CLOCK_REALTIME, &hour);
      },
#endif
  };
  for (const auto& join : joins) {
    std::latch release(1);
    pthread_t thread = {};
    pthread_create(&thread, nullptr, return_when_released, &release);
    void* value = nullptr;
    const timespec soon = time_from_now(CLOCK_MONOTONIC, 1ms);
    NOTE(pthread_clockjoin_np(thread, &value, CLOCK_MONOTONIC, &soon));
    NOTE(pthread_clockjoin_np(thread, &value, CLOCK_BOOTTIME, &soon));
    stage.together({[&] { NOTE(join(thread, &value)); }, [&] { dawdle(), release.count_down(); }});
    NOTE(value == &release);
  }
  const timespec long_ago = {};
  // TSan crashes if a thread that is being joined joins itself.
  if (!kSanitized) NOTE(pthread_timedjoin_np(pthread_self(), nullptr, &long_ago));
}

#ifndef FIBERIO_TEST_SANITIZED  // TSan crashes in a C11 thread.
SCENARIO_IN(ThreadWaits, AC11JoinGivesTheThreadsResult) {
  for (const bool has_ended : {false, true}) {
    std::latch release(has_ended ? 0 : 1);
    thrd_t thread = {};
    thrd_create(&thread, [](void* latch) { return return_when_released(latch), -7; }, &release);
    if (has_ended) dawdle();
    int value = 0;
    stage.together({[&] { NOTE(thrd_join(thread, &value)); },
                    [&] {
                      if (!has_ended) dawdle(), release.count_down();
                    }});
    NOTE(value == -7);
  }
}
#endif

SCENARIO_IN(ThreadWaits, AFutureWaitEndsAtItsValueOrOnTime) {
  std::promise<int> promise;
  const std::shared_future<int> future = promise.get_future();
  const auto wall_clock = std::chrono::system_clock::now();
  const auto timeout = std::future_status::timeout;
  NOTE(future.wait_until(wall_clock) == timeout);
  NOTE(future.wait_for(1ms) == timeout);
  NOTE(future.wait_until(wall_clock + 2ms) == timeout);
  NOTE(std::chrono::system_clock::now() >= wall_clock + 2ms);
  NOTE(future.wait_until(std::chrono::system_clock::time_point(-1500ms)) == timeout);

  std::atomic<int> sum = 0;
  std::thread thread([&] { sum += future.get(); });
  stage.together({[&] { sum += future.get(); },
                  [&] { sum += future.wait_for(1h) == timeout ? 0 : 1; },
                  [&] { sum += future.wait_until(wall_clock + 1h) == timeout ? 0 : 1; },
                  [&] { dawdle(), promise.set_value(10); }});
  thread.join();
  NOTE(sum.load());
}

SCENARIO_IN(ThreadWaits, ManyWaitForOneAsyncCall) {
  std::latch release(1);
  const std::shared_future<int> future =
      std::async(std::launch::async, [&] { return release.wait(), 10; });
  std::atomic<int> sum = 0;
  const auto add = [&] { sum += future.get(); };
  stage.together({add, add, add, [&] { dawdle(), release.count_down(); }});
  NOTE(sum.load());
}

TEST_P(ThreadWaits, AFiberThatCannotParkStillGetsTheResultOfASharedAsyncCall) {
  runtime().run([] {
    std::latch release(1);
    const std::shared_future<int> future =
        std::async(std::launch::async, [&] { return release.wait(), 10; });
    Fiber<int> parked = spawn({.worker = 0}, [&] { return future.get(); });
    Fiber<int> blocked = spawn({.worker = 0}, [&] {
      dawdle();
      const hooks::Off off;
      release.count_down();
      return future.get();
    });
    EXPECT_EQ(parked.join() + blocked.join(), 20);
  });
}

// Runs `calls` while another fiber of the same worker is ready, and says whether that one ran.
bool lets_another_run(Runtime& runtime, const std::function<void()>& calls) {
  const auto watch = [&] {
    bool has_run = false;
    const Fiber<> other = spawn({.worker = 0}, [&] { has_run = true; });
    calls();
    return has_run;
  };
  return runtime.spawn({.worker = 0}, watch).join();
}

TEST_P(ThreadWaits, AJoinInAnyOtherOnceCallPassesThrough) {
  EXPECT_FALSE(lets_another_run(runtime(), [] {
    std::once_flag flag;
    std::call_once(flag, [] { std::thread(dawdle).join(); });
  }));
}

TEST_P(ThreadWaits, ACallThatCannotBlockLetsNoOtherFiberRun) {
  EXPECT_FALSE(lets_another_run(runtime(), [] {
    PosixSemaphore semaphore;
    std::promise<void> promise;
    const std::future<void> future = promise.get_future();
    const timespec long_ago = {};
    for (int i = 0; i < 200; ++i) {
      EXPECT_EQ(sem_trywait(&semaphore.value), -1);
      EXPECT_EQ(sem_timedwait(&semaphore.value, &long_ago), -1);
      sem_post(&semaphore.value);
      EXPECT_EQ(sem_wait(&semaphore.value), 0);
      EXPECT_EQ(future.wait_until(std::chrono::steady_clock::now()), std::future_status::timeout);
    }
  }));
}

TEST_P(ThreadWaits, TheWaitsIgnoreInterruption) {
  runtime().run([] {
    PosixSemaphore own;
    PosixSemaphore shared(1);
    std::promise<int> promise;
    std::future<int> future = promise.get_future();
    bool has_ended = false;
    std::thread thread([&] {
      dawdle(), sem_post(&own.value);
      dawdle(), sem_post(&shared.value);
      dawdle(), promise.set_value(7);
      dawdle(), has_ended = true;
    });
    const Timeout timeout(0s);
    EXPECT_EQ(sem_wait(&own.value), 0);
    EXPECT_EQ(sem_wait(&shared.value), 0);
    EXPECT_EQ(future.get(), 7);
    thread.join();
    EXPECT_TRUE(has_ended);
    EXPECT_EQ(sem_trywait(&own.value), -1);
    EXPECT_EQ(sem_trywait(&shared.value), -1);
  });
}

}  // namespace
}  // namespace fiberio::test
