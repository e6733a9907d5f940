#pragma once

#include <chrono>
#include <cstdint>
#include <limits>
#include <span>

#include <fiberio/schedulers/detail/worker_status.h>
#include <fiberio/schedulers/runnable.h>

namespace fiberio {

// What a policy may know about the workers of its runtime. Cheap to copy, safe on any thread.
class Workers {
 public:
  Workers() = default;
  // For the runtime.
  explicit Workers(std::span<const detail::WorkerStatus* const> statuses) : statuses_(statuses) {}

  [[nodiscard]] int count() const { return static_cast<int>(statuses_.size()); }

  // Whether the worker is asleep or looking for work. One that is, and has been named by
  // Policy::enqueue, is on its way to its queue.
  [[nodiscard]] bool is_idle(int worker) const {
    using State = detail::WorkerStatus::State;
    const State state = statuses_[worker]->state.load(std::memory_order_relaxed);
    return state == State::searching || state == State::sleeping;
  }

  // Whether it is worker 0 of a use_caller runtime, and its thread is doing something else.
  [[nodiscard]] bool is_absent(int worker) const { return statuses_[worker]->is_absent; }

  // Whether one turn has kept it for long. The answer may be a few milliseconds out of date.
  [[nodiscard]] bool is_stuck(int worker) const { return statuses_[worker]->is_stuck; }

  // How many unfinished fibers last ran on the worker, parked ones included.
  [[nodiscard]] int started_fibers(int worker) const {
    return static_cast<int>(statuses_[worker]->fibers(detail::WorkerStatus::started));
  }

 private:
  std::span<const detail::WorkerStatus* const> statuses_;
};

inline constexpr int kMaxGroups = std::numeric_limits<std::int16_t>::max();

// A stretch for which one fiber had a worker.
struct Turn {
  Runnable* fiber = nullptr;  // Null if it has finished. Another thread may be queueing it already.
  int group = 0;              // These two are as they were when the turn began.
  int priority = 0;
  TimePoint end;
  std::chrono::nanoseconds length{};
};

// Decides where, and in which order, ready fibers run.
//
// A policy only keeps queues. The runtime wakes sleeping workers for it and keeps pinned fibers
// in their place, so it cannot lose a wakeup or move a pinned fiber. Calls come from many threads
// at once, except that those which take a `worker` come only from that worker. No call may throw
// (start aside) or wait through fiberio.
class Policy {
 public:
  Policy() = default;
  Policy(const Policy&) = delete;
  Policy& operator=(const Policy&) = delete;
  virtual ~Policy() = default;

  // Called once, before any other call.
  virtual void start(Workers workers) = 0;

  // Queues a ready fiber. Returns the worker whose dequeue will find it, or kAnyWorker if every
  // worker's dequeue or steal will. Once another thread can take the fiber, do not touch it.
  virtual int enqueue(Runnable& fiber, Wakeup wakeup) = 0;

  // The worker's next fiber, or null. Called on most switches.
  virtual Runnable* dequeue(int worker) = 0;

  // A shortcut for a yield: enqueue and dequeue in one call that wakes nobody. It may return the
  // same fiber. Returning null, with nothing done, takes the long way.
  virtual Runnable* rotate(Runnable& /*fiber*/, int /*worker*/) { return nullptr; }

  // Called when dequeue had nothing and the worker would otherwise sleep.
  virtual Runnable* steal(int /*worker*/) { return nullptr; }

  // Called on a busy worker, each time that it polls while another is stuck. The policy may move a
  // few fibers from that one's queue to its own.
  virtual void relieve(int /*stuck*/, int /*worker*/) {}

  // Called before the worker sleeps. If the policy is holding fibers back, it returns when dequeue
  // or steal will next have one, and the worker asks again by then.
  virtual TimePoint next_release(int /*worker*/) { return TimePoint::max(); }

  // Whether an idle worker might find a fiber now, or be told of a release. A false answer saves
  // waking one.
  [[nodiscard]] virtual bool has_spare_work() const { return true; }

  // The worker whose reactor should watch the descriptor, or kAnyWorker to leave it to the runtime.
  virtual int worker_for(int /*fd*/) { return kAnyWorker; }

  // A fiber on `worker` is joining `fiber`. If that one is still queued and has not started, the
  // policy may remove it and return true; it then runs at once, in its joiner's turn. `fiber` may
  // be running elsewhere, so only the policy's own records can tell.
  virtual bool withdraw(Runnable& /*fiber*/, int /*worker*/) { return false; }

  // Called as each turn ends, if times_turns is true. On a yield it comes before the enqueue.
  virtual void on_turn_end(const Turn& /*turn*/, int /*worker*/) {}

  // The rest are asked once, after start.

  // Whether a fiber that has started may resume on another worker. If so, a descriptor need not
  // follow its fiber, and a fiber that is queued for its waker's worker may be a thief's to take.
  [[nodiscard]] virtual bool moves_fibers() const { return true; }

  // Whether it wants on_turn_end, which costs each switch a reading of the clock.
  [[nodiscard]] virtual bool times_turns() const { return false; }

  // Whether the fibers that the program has pinned go through it too. Otherwise a worker alternates
  // between those and the policy's. A fiber that is pinned only by a hooked call always goes
  // through it. If the wrong worker dequeues a pinned fiber, the runtime passes it on.
  [[nodiscard]] virtual bool sees_pinned() const { return false; }

  // How many groups it knows. No fiber can be put in another.
  [[nodiscard]] virtual int groups() const { return kMaxGroups; }
};

}  // namespace fiberio
