#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <new>

#include <fiberio/runtime/clock.h>
#include <fiberio/schedulers/policy.h>

namespace example {

// Runs the ready fiber whose Timeout ends first. Under overload that alone would start each request
// just too late to finish, so one that has spent half of its remaining time in the queue is set
// aside. It runs when nothing is urgent, or once it has expired and can fail fast.
class DeadlinePolicy final : public fiberio::Policy {
 public:
  void start(fiberio::Workers /*workers*/) override {}

  int enqueue(fiberio::Runnable& fiber, fiberio::Wakeup /*wakeup*/) override {
    const TimePoint now = fiberio::now();
    const TimePoint deadline = fiber.deadline();
    const std::lock_guard lock(mutex_);
    try {
      if (deadline <= now) {
        deferred_.emplace(now, Entry{&fiber});
      } else if (deadline != kNever) {
        urgent_.emplace(deadline, Entry{&fiber, now + ((deadline - now) / 2)});
      } else if (!fiber.started()) {  // Unless it is a scope's child, it has yet to make its
                                      // Timeout.
        urgent_.emplace(now, Entry{&fiber});
      } else {
        deferred_.emplace(now + kDelayWithoutDeadline, Entry{&fiber});
      }
    } catch (const std::bad_alloc&) {
      unsorted_.push_back(fiber);  // enqueue must not throw, and a RunQueue needs no memory.
    }
    return fiberio::kAnyWorker;
  }

  fiberio::Runnable* dequeue(int /*worker*/) override {
    const TimePoint now = fiberio::now();
    const std::lock_guard lock(mutex_);
    if (!unsorted_.empty()) {
      fiberio::Runnable& fiber = unsorted_.front();
      unsorted_.pop_front();
      return &fiber;
    }
    while (!urgent_.empty() && urgent_.begin()->second.defer_at < now) {
      deferred_.insert(urgent_.extract(urgent_.begin()));
    }
    // Deferred fibers that are due get every second turn, so that neither kind starves the other.
    is_deferreds_turn_ =
        !is_deferreds_turn_ && !deferred_.empty() && deferred_.begin()->first <= now;
    Queue& queue = is_deferreds_turn_ || urgent_.empty() ? deferred_ : urgent_;
    return queue.empty() ? nullptr : queue.extract(queue.begin()).mapped().fiber;
  }

 private:
  using TimePoint = fiberio::TimePoint;
  static constexpr TimePoint kNever = TimePoint::max();
  static constexpr std::chrono::milliseconds kDelayWithoutDeadline{1};

  struct Entry {
    fiberio::Runnable* fiber;
    TimePoint defer_at = kNever;
  };
  using Queue = std::multimap<TimePoint, Entry>;  // By when each is due; equals in arrival order.

  std::mutex mutex_;
  Queue urgent_;
  Queue deferred_;
  fiberio::RunQueue unsorted_;
  bool is_deferreds_turn_ = false;
};

}  // namespace example
