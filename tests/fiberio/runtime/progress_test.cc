// No wakeup is lost, and an idle runtime is silent.

#include <unistd.h>

#include <cstdint>
#include <memory>
#include <set>
#include <thread>
#include <vector>

#include "support/behaviour.h"
#include "support/descriptors.h"

namespace fiberio::test {
namespace {

FIBERIO_BEHAVIOUR_SUITE(WakeupTest);

// Spins for a varying while, so that wakeups land at each stage of a worker's way to sleep.
void dawdle(int round) {
  const TimePoint end = now() + round % 64 * 1us;
  while (now() < end) continue;
}

// Seats pass one baton round a ring, so a single lost wakeup stops them all.
class Ring {
 public:
  Ring(int seats, int laps) : turns_(seats), laps_(laps) {
    for (auto& turn : turns_) turn = std::make_unique<Semaphore>(0);
    turns_[0]->release();
  }

  void play(int seat) {
    const int seats = static_cast<int>(turns_.size());
    for (int lap = 0; lap < laps_; ++lap) {
      ASSERT_OK(turns_[seat]->acquire());
      EXPECT_EQ(passes_++, lap * seats + seat);
      turns_[(seat + 1) % seats]->release();
    }
  }

 private:
  std::vector<std::unique_ptr<Semaphore>> turns_;
  int laps_;
  int passes_ = 0;
};

TEST_P(WakeupTest, ABatonPassesAmongPinnedAndFreeFibers) {
  Ring ring(16, scaled(500));
  std::vector<Fiber<>> players(16);
  for (int seat = 0; seat < 16; ++seat) {
    SpawnOptions where;
    if (seat % 2 == 0) where.worker = seat / 2 % workers();
    players[seat] = runtime().spawn(where, [&, seat] { ring.play(seat); });
  }
  join_all(players);
}

TEST_P(WakeupTest, ABatonPassesAmongThreadsAndRuntimes) {
  Runtime other(options());
  Ring ring(5, scaled(1000));
  std::vector<Fiber<>> players;
  players.push_back(runtime().spawn([&] { ring.play(0); }));
  players.push_back(other.spawn([&] { ring.play(1); }));
  players.push_back(runtime().spawn([&] { ring.play(2); }));
  const std::jthread thread([&] { ring.play(3); });
  ring.play(4);
  join_all(players);
}

TEST_P(WakeupTest, ASpawnFromAThreadReachesAWorkerThatIsFallingAsleep) {
  for (int round = 0; round < rounds_of(1500); ++round) {
    ASSERT_EQ(runtime().spawn([round] { return round; }).join(), round);
    dawdle(round);
  }
}

TEST_P(WakeupTest, ReadinessReachesAWorkerThatIsFallingAsleep) {
  const Pipe there;
  const Pipe back;
  const Fiber<> echo = runtime().spawn([&] {
    while (wait_readable(there.reader.get()).ok()) {
      if (there.take()) back.put();
    }
  });
  for (int round = 0; round < rounds_of(1000); ++round) {
    there.put();
    ASSERT_OK(wait_readable(back.reader.get()));
    ASSERT_TRUE(back.take());
    dawdle(round);
  }
}

TEST_P(WakeupTest, ARuntimeMayBeDestroyedRightAfterAForeignThreadWokeItsLastFiber) {
  const int rounds = rounds_of(200);
  Semaphore parking(0);
  Semaphore wake(0);
  const std::jthread waker([&] {
    for (int round = 0; round < rounds; ++round) {
      EXPECT_OK(parking.acquire());
      dawdle(round);
      wake.release();
    }
  });
  for (int round = 0; round < rounds; ++round) {
    EXPECT_OK(runtime().run([&] {
      parking.release();
      return wake.acquire();
    }));
    destroy_runtime();
  }
}

TEST_P(WakeupTest, AThreadMayExitRightAfterAFiberWokeIt) {
  Runtime& shared = runtime();
  for (int round = 0; round < rounds_of(300); ++round) {
    std::thread([&] { EXPECT_EQ(shared.run([round] { return round; }), round); }).join();
  }
}

// All configurations share one long observation.
TEST(IdleTest, RuntimesWhoseFibersAreAllParkedFallSilent) {
  const Pipe silent;
  const Pipe unread;
  unread.put();
  std::thread([] {}).join();  // A sanitizer starts a restless thread of its own with the first.
  const std::set<pid_t> before = threads();
  std::vector<std::unique_ptr<Runtime>> runtimes;
  for (const Config& config : configs({1, 2, 8})) {
    Runtime& runtime = *runtimes.emplace_back(std::make_unique<Runtime>(config.options()));
    for (int i = 0; i < config.workers; ++i) runtime.spawn({.worker = i}, [] {}).join();
    // A descriptor that stays ready with nobody waiting must not keep a worker awake.
    EXPECT_OK(runtime.run([&] { return wait_readable(unread.reader.get()); }));
    runtime.spawn([] { return this_fiber::sleep_for(1h); }).detach();
    runtime.spawn([&] { return wait_readable(silent.reader.get()); }).detach();
  }
  const auto switches = [&] {
    std::int64_t sum = 0;
    for (const pid_t thread : threads())
      sum += before.contains(thread) ? 0 : context_switches(thread);
    return sum;
  };
  // A few last wakeups give memory back.
  EXPECT_TRUE(eventually([&] {
    settle();
    const std::int64_t so_far = switches();
    std::this_thread::sleep_for(1100ms);
    return switches() == so_far;
  }));
}

}  // namespace
}  // namespace fiberio::test
