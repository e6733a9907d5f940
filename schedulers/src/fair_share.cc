// Start-time fair queueing among groups of fibers.
//
// Each group has a virtual time: the CPU time that its turns have taken, divided by its weight. A
// worker serves the group with the lowest, and a group's fibers run in arrival order. Time that a
// group could not use must not become credit that it spends in a burst later, so:
//
//   A group that was idle rejoins no earlier than the least virtual time among the others.
//   Nor is a group charged for the part of a turn before any other had work.
//
//   A group may be active and still unable to use a worker, because all of its fibers are running
//   or are pinned elsewhere. Such groups fall behind, though only by a turn for each worker. They
//   need that much to get their share while turns under way are still uncharged. Beyond it they are
//   moved up together, which keeps their standing among themselves.
//
// One lock guards the queues and the times. The counts of queued fibers are hints that spare an
// idle worker that lock, so they are relaxed; the runtime's fences show them to a worker that is
// about to sleep.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <stdexcept>
#include <vector>

#include <absl/numeric/int128.h>
#include <absl/strings/str_cat.h>
#include <boost/intrusive/list.hpp>

#include <fiberio/schedulers/detail/relaxed.h>
#include <fiberio/schedulers/detail/spin_lock.h>
#include <fiberio/schedulers/policies.h>

namespace fiberio {
namespace {

using std::chrono::nanoseconds;
using std::chrono_literals::operator""ns;

constexpr int kLargestWeight = 1'000'000;

class FairShare final : public Policy {
 public:
  explicit FairShare(const std::vector<int>& weights) : groups_(weights.size()) {
    for (std::size_t i = 0; i < weights.size(); ++i) groups_[i].stride = kUnitStride / weights[i];
  }

  void start(Workers workers) override {
    workers_ = std::vector<PerWorker>(workers.count());
    for (Group& group : groups_) group.pinned = std::vector<RunQueue>(workers.count());
  }

  int enqueue(Runnable& fiber, Wakeup /*wakeup*/) override {
    const int pin = fiber.pin();
    Group& group = groups_[fiber.group()];
    const detail::SpinGuard guard(lock_);
    if (group.fibers++ == 0) {
      group.time = std::max(group.time, time_to_rejoin());
      active_.push_back(group);
      if (active_.size() == 2) contended_since_ = std::chrono::steady_clock::now();
    }
    fiber.set_ticket(next_ticket_++);
    (pin == kNoWorker ? group.unpinned : group.pinned[pin]).push_back(fiber);
    count_of(pin) += 1;
    return pin == kNoWorker ? kAnyWorker : pin;
  }

  Runnable* dequeue(int worker) override {
    PerWorker& own = workers_[worker];
    if (own.running == nullptr && own.pinned == 0 && unpinned_ == 0) return nullptr;
    const detail::SpinGuard guard(lock_);
    if (own.running != nullptr) release(*own.running);
    own.running = choose(worker);
    own.turn_began_alone = own.running != nullptr && active_.size() == 1;
    if (own.running == nullptr) return nullptr;
    RunQueue& queue = own.running->queue_for(worker);
    Runnable& fiber = queue.front();
    queue.pop_front();
    count_of(&queue == &own.running->unpinned ? kNoWorker : worker) += -1;
    return &fiber;
  }

  void on_turn_end(const Turn& turn, int worker) override {
    constexpr int kMemoryInLongTurns = 8;
    Group& group = groups_[turn.group];
    const detail::SpinGuard guard(lock_);
    nanoseconds contended = turn.length;
    if (workers_[worker].turn_began_alone) {
      contended = active_.size() > 1 ? std::min(turn.end - contended_since_, turn.length) : 0ns;
    }
    group.time += group.cost_of(contended);
    latest_time_ = std::max(latest_time_, group.time);
    const VirtualTime cost = group.cost_of(turn.length);
    group.long_turn = std::max(cost, group.long_turn - (cost / kMemoryInLongTurns));
  }

  [[nodiscard]] bool has_spare_work() const override { return unpinned_ > 0; }
  [[nodiscard]] int groups() const override { return static_cast<int>(groups_.size()); }
  [[nodiscard]] bool times_turns() const override { return true; }
  [[nodiscard]] bool sees_pinned() const override { return true; }

 private:
  // Nanoseconds times a stride. It would take longer than any machine lasts to overflow.
  using VirtualTime = absl::int128;
  static constexpr std::int64_t kUnitStride = std::int64_t{1} << 40;

  struct Group : boost::intrusive::list_base_hook<> {
    // The queue with the oldest fiber that the worker may run. It is empty if there is none.
    RunQueue& queue_for(int worker) {
      RunQueue& own = pinned[worker];
      if (own.empty()) return unpinned;
      return unpinned.empty() || own.front().ticket() < unpinned.front().ticket() ? own : unpinned;
    }

    // No turn is free, or a clock too coarse to see it would let its group keep the worker.
    [[nodiscard]] VirtualTime cost_of(nanoseconds length) const {
      return VirtualTime(std::max(length, 1ns).count()) * stride;
    }

    std::int64_t stride = 0;  // The virtual time that a nanosecond costs it.
    VirtualTime time = 0;
    VirtualTime long_turn = 0;  // The cost of its longest recent turn.
    int fibers = 0;             // Queued or running. It is active while there are any.
    RunQueue unpinned;
    std::vector<RunQueue> pinned;  // By worker.
  };

  struct alignas(64) PerWorker {
    // Only the worker uses these two, which are about the last fiber that it took.
    Group* running = nullptr;
    bool turn_began_alone = false;  // No other group was active.
    detail::Relaxed<int> pinned;
  };

  detail::Relaxed<int>& count_of(int pin) {
    return pin == kNoWorker ? unpinned_ : workers_[pin].pinned;
  }

  [[nodiscard]] VirtualTime time_to_rejoin() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) {
    VirtualTime least = time_;
    for (const Group& group : active_) least = std::min(least, group.time);
    return least;
  }

  // A fiber of the group has stopped running.
  void release(Group& group) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) {
    if (--group.fibers > 0) return;
    active_.erase(active_.iterator_to(group));
    if (active_.empty()) time_ = std::max(time_, latest_time_);  // Nobody is owed anything.
  }

  // The group that the worker is to serve, or null.
  Group* choose(int worker) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) {
    Group* chosen = nullptr;
    for (Group& group : active_) {
      if (group.queue_for(worker).empty()) continue;
      if (chosen == nullptr || group.time < chosen->time) chosen = &group;
    }
    if (chosen == nullptr) return nullptr;
    time_ = std::max(time_, chosen->time);
    limit_lag_behind(chosen->time);
    return chosen;
  }

  // The groups that are behind `time` have just been passed over.
  void limit_lag_behind(VirtualTime time) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) {
    VirtualTime long_turn = 0;
    VirtualTime least_lag = 0;
    for (const Group& group : active_) {
      long_turn = std::max(long_turn, group.long_turn);
      const VirtualTime lag = time - group.time;
      if (lag > 0 && (least_lag == 0 || lag < least_lag)) least_lag = lag;
    }
    const VirtualTime excess = least_lag - (long_turn * std::ssize(workers_));
    if (excess <= 0) return;
    for (Group& group : active_) {
      if (group.time < time) group.time += excess;
    }
  }

  std::vector<Group> groups_;
  std::vector<PerWorker> workers_;

  alignas(64) detail::SpinLock lock_;
  detail::Relaxed<int> unpinned_;
  boost::intrusive::list<Group> active_ ABSL_GUARDED_BY(lock_);
  TimePoint contended_since_ ABSL_GUARDED_BY(lock_);  // When a second group last became active.
  std::uint64_t next_ticket_ ABSL_GUARDED_BY(lock_) = 0;
  VirtualTime time_ ABSL_GUARDED_BY(lock_) = 0;         // The highest that a chosen group has had.
  VirtualTime latest_time_ ABSL_GUARDED_BY(lock_) = 0;  // The highest of any group.
};

}  // namespace

std::unique_ptr<Policy> fair_share(std::vector<int> weights) {
  if (weights.empty() || std::ssize(weights) > kMaxGroups) {
    throw std::invalid_argument(absl::StrCat("fair_share has ", weights.size(),
                                             " weights; it needs from 1 to ", kMaxGroups,
                                             ", one for each group"));
  }
  for (std::size_t group = 0; group < weights.size(); ++group) {
    if (weights[group] < 1 || weights[group] > kLargestWeight) {
      throw std::invalid_argument(absl::StrCat("fair_share's weight for group ", group, " is ",
                                               weights[group], "; it must be from 1 to ",
                                               kLargestWeight));
    }
  }
  return std::make_unique<FairShare>(weights);
}

}  // namespace fiberio
