#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>
#include <vector>

#include <fiberio/schedulers/policies.h>
#include <fiberio/schedulers/worker_queue.h>

#include "stealing_queues.h"

namespace fiberio {
namespace {

// Each worker has two queues: new fibers, which others may steal, and started ones, which they may
// not. Tickets merge the two in arrival order.
class Sticky final : public Policy {
 public:
  void start(Workers workers) override {
    workers_ = workers;
    fresh_ = StealingQueues(workers);
    homes_ = std::vector<Home>(workers.count());
    for (int worker = 0; worker < workers.count(); ++worker) homes_[worker].fresh = &fresh_[worker];
  }

  int enqueue(Runnable& fiber, Wakeup wakeup) override {
    const int worker = fiber.worker();
    if (worker == kNoWorker) [[unlikely]] {
      return enqueue_fresh(fiber, wakeup.waker);
    }
    if (worker != wakeup.waker) [[unlikely]] {
      return enqueue_from_afar(fiber, worker);
    }
    Home& home = homes_[worker];
    fiber.set_ticket(home.fresh->next_ticket());
    home.started.push(fiber, true);
    return worker;
  }

  Runnable* dequeue(int worker) override {
    Home& home = homes_[worker];
    home.turn_is_fork_join = false;
    if (!home.fresh->empty() || home.started.has_mail()) [[unlikely]] {
      return dequeue_oldest(home);
    }
    return home.started.pop_own();
  }

  Runnable* rotate(Runnable& fiber, int worker) override {
    Home& home = homes_[worker];
    if (!home.fresh->empty()) [[unlikely]] {
      return rotate_with_fresh(fiber, home);
    }
    home.turn_is_fork_join = false;
    fiber.set_ticket(0);  // No new fiber is older.
    return home.started.rotate(fiber);
  }

  Runnable* steal(int thief) override {
    Home& home = homes_[thief];
    if (home.stolen > 0) {
      home.theft_was_wasted =
          Clock::now() - home.last_theft < (home.stolen + 1) * kShortestFiberWorthStealing;
      home.stolen = 0;
    }
    Runnable* fiber = fresh_.steal(thief, [&](int victim) { give_head_start(victim, thief); });
    if (fiber != nullptr) {
      home.stolen = static_cast<int>(home.fresh->size()) + 1;
      home.last_theft = Clock::now();
    }
    return fiber;
  }

  [[nodiscard]] bool has_spare_work() const override { return fresh_.has_spare_work(); }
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
    WorkerQueue started;
    alignas(64) SharedQueue* fresh = nullptr;
    alignas(64) int spawns_until_review = 0;
    // Then a fiber that was placed elsewhere would only be fetched back by its joiner.
    bool turn_is_fork_join = false;
    bool theft_was_wasted = false;
    int stolen = 0;  // How many it stole last, until it is back for more.
    Clock::time_point last_theft;
  };

  [[gnu::noinline, gnu::flatten]] static Runnable* dequeue_oldest(Home& home) {
    if (home.started.has_mail()) [[unlikely]] {
      return dequeue_with_mail(home);
    }
    const Runnable* oldest = home.started.front_own();
    if (oldest != nullptr && home.fresh->front_ticket() >= oldest->ticket()) {
      return home.started.pop_own();
    }
    Runnable* fiber = home.fresh->pop();
    return fiber != nullptr ? fiber : home.started.pop_own();
  }

  [[gnu::noinline]] static Runnable* dequeue_with_mail(Home& home) {
    home.started.front();  // It collects the mail.
    return dequeue_oldest(home);
  }

  [[gnu::noinline]] static Runnable* rotate_with_fresh(Runnable& fiber, Home& home) {
    if (home.started.has_mail()) return nullptr;
    fiber.set_ticket(home.fresh->next_ticket());
    home.started.push(fiber, true);
    home.turn_is_fork_join = false;
    return dequeue_oldest(home);
  }

  [[gnu::noinline]] int enqueue_from_afar(Runnable& fiber, int worker) {
    fiber.set_ticket(fresh_[worker].next_ticket());
    homes_[worker].started.push(fiber, false);
    return worker;
  }

  [[gnu::noinline]] int enqueue_fresh(Runnable& fiber, int spawner) {
    if (spawner == kNoWorker) return enqueue_reviewed(fiber, spawner);
    Home& home = homes_[spawner];
    if (!home.turn_is_fork_join && workers_.started_fibers(spawner) > most_beside(0) &&
        --home.spawns_until_review <= 0) {
      return enqueue_reviewed(fiber, spawner);
    }
    home.fresh->push(fiber);
    return kAnyWorker;
  }

  // Stealing alone would not spread connections that arrive one at a time: the spawner starts each
  // before a thief has woken, and then it stays for good.
  [[gnu::noinline]] int enqueue_reviewed(Runnable& fiber, int spawner) {
    int worker = fresh_.least_loaded();
    if (spawner != kNoWorker) {
      const int headroom = most_beside(fresh_.load(worker)) - workers_.started_fibers(spawner);
      // Reviewing seldom spares reading the others' cache lines.
      homes_[spawner].spawns_until_review = std::min(headroom, kLongestReviewGap);
      if (headroom >= 0) worker = spawner;
    }
    fresh_[worker].push(fiber);
    return worker == spawner ? kAnyWorker : worker;
  }

  // Nor may one quick thief collect them all. If it holds clearly more than its victim, it leaves
  // the fiber for a moment, and takes it only if the victim turns out to be held up. It does the
  // same after a theft that did not pay, and then keeps even its eyes off the victim's queue.
  void give_head_start(int victim, int thief) {
    constexpr std::chrono::microseconds kHeadStart{100};
    if (workers_.is_absent(victim)) return;
    Home& home = homes_[thief];
    const bool holds_back = std::exchange(home.theft_was_wasted, false);
    const bool has_more =
        workers_.started_fibers(thief) > most_beside(workers_.started_fibers(victim));
    const auto is_waiting = [&] {
      return home.started.empty() && home.fresh->empty() &&
             (holds_back || (has_more && !fresh_[victim].empty()));
    };
    for (const auto end = Clock::now() + kHeadStart; is_waiting() && Clock::now() < end;) {
      std::this_thread::yield();  // Waking the thief may have taken the victim's processor.
    }
  }

  // The most fibers that are not "clearly more" than `load`.
  static int most_beside(int load) { return load + (load / 8) + 2; }

  Workers workers_;
  StealingQueues fresh_;
  std::vector<Home> homes_;
};

}  // namespace

std::unique_ptr<Policy> sticky() { return std::make_unique<Sticky>(); }

}  // namespace fiberio
