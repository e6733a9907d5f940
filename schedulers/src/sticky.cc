#include <algorithm>
#include <chrono>
#include <limits>
#include <thread>
#include <utility>
#include <vector>

#include <fiberio/schedulers/policies.h>

#include "split_queue.h"
#include "stealing_queues.h"

namespace fiberio {
namespace {

// A started fiber of the program's stays for good, so the balancing is in where new ones start.
class Sticky final : public Policy {
 public:
  void start(Workers workers) override {
    workers_ = workers;
    homes_ = std::vector<Home>(workers.count());
    unbound_ =
        StealingQueues(workers, homes_, [](Home& home) -> auto& { return home.queue.unbound; });
  }

  int enqueue(Runnable& fiber, Wakeup wakeup) override {
    const int worker = fiber.worker();
    if (worker == kNoWorker) [[unlikely]] {
      return enqueue_new(fiber, wakeup.waker);
    }
    if (worker != wakeup.waker || fiber.is_movable()) [[unlikely]] {
      return enqueue_slow(fiber, worker, wakeup.waker);
    }
    homes_[worker].queue.push_bound(fiber, true);
    return worker;
  }

  Runnable* dequeue(int worker) override {
    homes_[worker].turn_is_fork_join = false;
    return homes_[worker].queue.pop();
  }

  Runnable* rotate(Runnable& fiber, int worker) override {
    homes_[worker].turn_is_fork_join = false;
    return homes_[worker].queue.rotate(fiber);
  }

  Runnable* steal(int thief) override {
    Home& home = homes_[thief];
    if (home.stolen > 0) {
      home.theft_was_wasted =
          Clock::now() - home.last_theft < (home.stolen + 1) * kShortestFiberWorthStealing;
      home.stolen = 0;
    }
    Runnable* fiber = unbound_.steal(thief, [&](int victim) { give_head_start(victim, thief); });
    if (fiber != nullptr) {
      home.stolen = static_cast<int>(home.queue.unbound.size()) + 1;
      home.last_theft = Clock::now();
    }
    return fiber;
  }

  void relieve(int stuck, int worker) override { unbound_.relieve(stuck, worker); }
  [[nodiscard]] bool has_spare_work() const override { return unbound_.has_spare_work(); }
  [[nodiscard]] bool moves_fibers() const override { return false; }

  bool withdraw(Runnable& fiber, int worker) override {
    homes_[worker].turn_is_fork_join = true;  // If this fails, the dequeue that follows clears it.
    return SharedQueue::withdraw(fiber);
  }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr int kLongestReviewGap = 32;
  // A fiber this short runs sooner than its cache lines can change cores.
  static constexpr std::chrono::microseconds kShortestFiberWorthStealing{1};

  struct Home {
    SplitQueue queue;
    alignas(64) int spawns_until_review = 0;
    // Then a fiber that was placed elsewhere would only be fetched back by its joiner.
    bool turn_is_fork_join = false;
    bool theft_was_wasted = false;
    int stolen = 0;  // How many it stole last, until it is back for more.
    Clock::time_point last_theft;
    int spawns_to_spread = 0;
    Clock::time_point spread_again_at;
  };

  [[gnu::noinline]] int enqueue_slow(Runnable& fiber, int worker, int waker) {
    if (!fiber.is_movable() || fiber.pin() != kNoWorker) {
      homes_[worker].queue.push_bound(fiber, worker == waker);
      return worker;
    }
    if (workers_.is_stuck(worker)) worker = unbound_.least_loaded();
    return push_unbound(fiber, worker, waker);
  }

  [[gnu::noinline]] int enqueue_new(Runnable& fiber, int spawner) {
    if (spawner == kNoWorker) return push_unbound(fiber, unbound_.least_loaded(), spawner);
    Home& home = homes_[spawner];
    if (!home.turn_is_fork_join && --home.spawns_until_review <= 0) [[unlikely]] {
      return push_unbound(fiber, review(spawner), spawner);
    }
    home.queue.unbound.push(fiber);
    return kAnyWorker;
  }

  int push_unbound(Runnable& fiber, int worker, int waker) {
    unbound_[worker].push(fiber);
    return worker == waker ? kAnyWorker : worker;
  }

  // Chooses a new fiber's worker. Stealing alone would not spread a pool of consumers, or
  // connections that arrive one at a time: the spawner's worker starts each before a thief has
  // woken.
  //
  // A worker that seldom spawns spreads its fibers evenly. Not counting the spawner keeps a lone
  // partner beside it. One that spawns all the time makes short fibers, which are cheapest where
  // they are, so it keeps them until it has clearly more started ones than another worker. It also
  // reviews seldom, which spares reading the others' cache lines.
  [[gnu::noinline]] int review(int spawner) {
    Home& home = homes_[spawner];
    if (workers_.count() == 1) {
      home.spawns_until_review = std::numeric_limits<int>::max();
      return spawner;
    }
    const int lightest = unbound_.least_loaded();
    if (spawns_seldom(home)) {
      home.spawns_until_review = 0;
      return unbound_.load(spawner) - 1 > unbound_.load(lightest) ? lightest : spawner;
    }
    const int started = workers_.started_fibers(spawner);
    const int headroom = most_beside(unbound_.load(lightest)) - started;
    const bool is_far_from_full = lightest == spawner || started <= most_beside(0);
    home.spawns_until_review =
        is_far_from_full ? kLongestReviewGap : std::min(headroom, kLongestReviewGap);
    return headroom >= 0 ? spawner : lightest;
  }

  bool spawns_seldom(Home& home) const {
    constexpr std::chrono::milliseconds kPeriod{100};
    constexpr int kFewSpawns = 64;
    if (const auto time = Clock::now(); time >= home.spread_again_at) {
      home.spread_again_at = time + kPeriod;
      home.spawns_to_spread = std::max(kFewSpawns, 4 * workers_.count());
    }
    if (home.spawns_to_spread == 0) return false;
    --home.spawns_to_spread;
    return true;
  }

  // Keeps one quick thief from collecting all the new fibers. If it has more than its victim, it
  // waits a moment, and steals only what the victim has not run by then. After stealing fibers that
  // were too short to be worth it, it waits the whole moment without reading the victim's queue.
  void give_head_start(int victim, int thief) {
    constexpr std::chrono::microseconds kHeadStart{100};
    if (workers_.is_absent(victim) || workers_.is_stuck(victim)) return;
    Home& home = homes_[thief];
    const bool holds_back = std::exchange(home.theft_was_wasted, false);
    const int victims_load = workers_.started_fibers(victim);
    const bool has_more = workers_.started_fibers(thief) >= victims_load + (victims_load / 8);
    const auto is_waiting = [&] {
      return home.queue.empty() && (holds_back || (has_more && !unbound_[victim].empty()));
    };
    for (const auto end = Clock::now() + kHeadStart; is_waiting() && Clock::now() < end;) {
      std::this_thread::yield();  // Waking the thief may have taken the victim's processor.
    }
  }

  // The most fibers that are not "clearly more" than `load`.
  static int most_beside(int load) { return load + (load / 8) + 2; }

  Workers workers_;
  std::vector<Home> homes_;
  StealingQueues unbound_;
};

}  // namespace

std::unique_ptr<Policy> sticky() { return std::make_unique<Sticky>(); }

}  // namespace fiberio
