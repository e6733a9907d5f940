#pragma once

// The dispatcher stands between whoever makes a fiber ready and the policy. It keeps pinned fibers
// on their workers, and sees to it that no worker sleeps while work waits for it.
//
// Each worker has a slot, in one of four states:
//
//   running    has a fiber; looks at its queues at the next switch
//   searching  has none, and is looking
//   sleeping   in epoll_wait, or about to be
//   away       its borrowed thread is elsewhere and has no tickle pending
//
// The worker makes every move but two: a waker turns sleeping into searching, and away into
// running. Only the waker that wins that exchange tickles the worker.
//
// A publisher queues the fiber, fences, and reads the states. A worker that stops searching writes
// its state, fences, and reads the queues: it looks once more if it is going to sleep, and asks
// has_spare_work on behalf of the others if it found a fiber. With a seq_cst fence on each side,
// either the publisher sees a sleeper and wakes it, or the worker sees the fiber. That is also why
// a publisher may leave the work to a searcher, so that a burst costs one tickle. The fences do all
// the ordering, which frees policies to use any memory order; the states carry no data and are
// relaxed.
//
// Simpler designs fail. Tickling on every publish costs a syscall per wakeup. Without the last
// look, work published between an empty search and the announcement is lost. Without the question,
// a searcher that finds other work strands what was left to it.

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include <fiberio/schedulers/detail/delay_sampler.h>
#include <fiberio/schedulers/detail/observer.h>
#include <fiberio/schedulers/detail/wait_word.h>
#include <fiberio/schedulers/policy.h>
#include <fiberio/schedulers/worker_queue.h>

namespace fiberio::detail {

class WorkerSlot;

[[gnu::tls_model("initial-exec")]] extern constinit thread_local WorkerSlot* current_slot;

// Whatever a wakeup can be for. A fiber has a home, and is woken through that worker's dispatcher.
// A plain thread or a stackless callback has none, and no policy ever sees it.
class Wakeable : public Runnable {
 public:
  WaitWord& wait_word() { return wait_word_; }

  // The worker where the fiber last ran. Before it starts, it is the one that the fiber is pinned
  // to, or else its spawner's.
  [[nodiscard]] WorkerSlot* home() const { return home_; }

  // These are for the fiber itself, or for before its launch.
  void set_pin(int worker) { pin_ = static_cast<std::int16_t>(worker); }
  // Says that the pin is the library's, so that the fiber's wakeups go through the policy anyway.
  void set_tied(bool is_tied) { is_tied_ = is_tied; }
  void set_movable(bool is_movable) { is_movable_ = is_movable; }
  void set_priority(int priority) { priority_ = priority; }
  void set_group(int group) { group_ = static_cast<std::int16_t>(group); }

  // Ends a suspension. Any thread may call it, once the WaitWord has given it the right.
  void schedule(Wakeup wakeup);

 protected:
  using WakeDirectly = void (*)(Wakeable&);

  explicit Wakeable(WorkerSlot& home) : home_(&home) {}
  explicit Wakeable(WakeDirectly wake_directly) : wake_directly_(wake_directly) {}
  ~Wakeable() = default;

 private:
  friend class Dispatcher;
  friend class WorkerSlot;

  void schedule_from_afar(Wakeup wakeup);

  // Set while it is queued, if the worker that takes it must see to its pin or its sample.
  bool is_marked_ = false;
  std::uint32_t sampled_at_ = 0;

 protected:
  WaitWord wait_word_;
  Relaxed<WorkerSlot*> home_;

 private:
  WakeDirectly wake_directly_ = nullptr;
  std::uint16_t sample_weight_ = 0;
  bool is_tied_ = false;
};

class Dispatcher {
 public:
  explicit Dispatcher(std::unique_ptr<Policy> policy) : policy_(std::move(policy)) {}

  // Call it once, when every slot exists.
  void start();

  // A thread that dispatches the last fiber may still be tickling when that fiber has finished. It
  // holds one of these meanwhile.
  class Visit {
   public:
    explicit Visit(Dispatcher& dispatcher);
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit();

   private:
    std::atomic<int>& visitors_;
  };
  // Call this before destroying any slot.
  void wait_for_visitors() const;
  [[nodiscard]] bool has_visitors() const { return visitors_.load(std::memory_order_acquire) != 0; }

  // Queues a ready fiber and wakes a worker for it, on a thread that is none of the workers.
  void dispatch_from_outside(Wakeable& fiber, Wakeup wakeup);

  // Any thread, once for each tool. The observer must outlive the slots. The store releases and the
  // loads acquire, which hands over the finished object.
  void attach(Observer::Tool tool, Observer& observer);
  [[nodiscard]] Observer* observer(Observer::Tool tool) const {
    return observers_[static_cast<int>(tool)].load(std::memory_order_acquire);
  }
  template <class... Parameters>
  void tell_observers(void (Observer::*event)(Parameters...), auto&&... arguments) const {
    for (const std::atomic<Observer*>& each : observers_) {
      if (Observer* one = each.load(std::memory_order_acquire)) (one->*event)(arguments...);
    }
  }

  [[nodiscard]] Policy& policy() const { return *policy_; }
  // Whether there are several workers, and the policy moves started fibers between them.
  [[nodiscard]] bool moves_fibers() const { return moves_fibers_; }
  // Throws std::invalid_argument unless the policy knows the group.
  void check_group(int group) const;

 private:
  friend class WorkerSlot;  // The two are the halves of one protocol.

  // Queues the fiber and says which worker to wake.
  int place(Wakeable& fiber, Wakeup wakeup, DelaySampler::Sample sample);
  void announce(int worker);
  void wake_any();
  void share_spare_work();
  [[nodiscard]] bool needs_searcher() const;

  std::unique_ptr<Policy> policy_;
  std::array<std::atomic<Observer*>, static_cast<int>(Observer::Tool::count)> observers_ = {};
  std::vector<WorkerSlot*> slots_;
  std::vector<const WorkerStatus*> statuses_;
  bool moves_fibers_ = false;
  bool policy_sees_pinned_ = false;
  int groups_ = 0;
  Relaxed<int> stuck_;  // How many workers are.

  // Summaries of the slots' states, updated just after them. `searching_` may lag low, even below
  // zero, which only costs a needless tickle.
  alignas(64) std::atomic<int> searching_ = 0;
  std::atomic<int> idle_ = 0;  // Searching or sleeping.

  alignas(64) std::atomic<int> visitors_ = 0;
};

// The dispatcher's side of one worker. Only that worker may call it, except where noted.
class WorkerSlot {
 public:
  // The rare things that a switch or a wakeup has to see to. They share one word, so that the usual
  // case makes one test.
  enum SlowPath : std::uint8_t {
    sanitized = 1,   // The program has a sanitizer, which must hear of each switch.
    traced = 2,      // Observers hear of each switch and wakeup.
    inspected = 4,   // A dump is reading the stacks of suspended fibers.
    recalled = 8,    // The thread is wanted back.
    simulated = 16,  // Each operation offers the simulation a switch.
    timed = 32,      // The policy hears of each turn's length.
  };

  WorkerSlot(const WorkerSlot&) = delete;
  WorkerSlot& operator=(const WorkerSlot&) = delete;

  // The slot that the calling thread is driving, or null. Never inlined or merged: compilers keep
  // a thread_local's address across calls, and a fiber may change threads in one.
  static WorkerSlot* current();
  // The same, only for the start of a function that is never inlined, before it can switch.
  static WorkerSlot* current_on_entry() { return current_slot; }

  [[nodiscard]] int index() const { return index_; }
  [[nodiscard]] bool has_peers() const { return has_peers_; }
  [[nodiscard]] Dispatcher& dispatcher() const { return dispatcher_; }
  WorkerStatus& status() { return status_; }                                    // Any thread.
  [[nodiscard]] DelayHistogram delays() const { return sampler_.histogram(); }  // Any thread.

  // Queues a ready fiber of this runtime, and wakes a worker for it if need be.
  void dispatch(Wakeable& fiber, Wakeup wakeup) {
    wakeup.waker = index_;
    const int worker = place(fiber, wakeup);
    if (has_peers_ && may_leave(worker, wakeup)) dispatcher_.announce(worker);
  }

  // Any thread. Makes the worker look again at whatever the caller has just changed.
  void wake();

  // Any thread. It releases and slow_path acquires, so that the worker sees what came before.
  void set_slow_path(SlowPath reason, bool on);
  [[nodiscard]] std::uint8_t slow_path() const {
    return slow_path_.load(std::memory_order_acquire);
  }
  [[nodiscard]] bool is_recalled() const { return (slow_path() & recalled) != 0; }

  // For the Monitor, at each change. It offers a stuck worker's queue to an idle one.
  void set_stuck(bool is_stuck);
  // Lets the policy take over fibers from one stuck worker, and at the next call from another.
  void relieve_stuck_peer();

  Runnable* next() {
    if (!pinned_.empty()) [[unlikely]] {
      return next_with_pinned();
    }
    return admit(policy_.dequeue(index_));
  }

  // These queue the running fiber and find the next, which may be the same. Nobody is woken for a
  // fiber that simply carries on. rotate is the shortcut, and may give up with null; what it does
  // return still has to be admitted.
  Runnable* rotate(Wakeable& fiber) {
    if (fiber.pin() != kNoWorker || !pinned_.empty() || sampler_.is_next_due()) return nullptr;
    Runnable* successor = policy_.rotate(fiber, index_);
    if (successor != nullptr) sampler_.count();
    return successor;
  }
  Runnable* requeue(Wakeable& fiber) {
    const Wakeup wakeup = {.reason = Wakeup::Reason::yield, .waker = index_};
    const int worker = place(fiber, wakeup);
    Runnable* successor = next();
    if (has_peers_ && successor != &fiber && may_leave(worker, wakeup))
      dispatcher_.announce(worker);
    return successor;
  }

  // Each fiber that comes out of the policy passes through this, which returns the one to run. That
  // is another, or null, if this one is pinned elsewhere.
  Runnable* admit(Runnable* fiber) {
    if (fiber != nullptr && static_cast<Wakeable*>(fiber)->is_marked_) [[unlikely]] {
      return admit_marked(static_cast<Wakeable&>(*fiber));
    }
    return fiber;
  }

  // These two are only for a worker that is searching.
  Runnable* steal() { return has_peers_ ? admit(policy_.steal(index_)) : nullptr; }
  TimePoint next_release() { return policy_.next_release(index_); }

  // Not for a pinned fiber.
  bool withdraw(Runnable& fiber) {
    return policy_.withdraw(fiber, index_) && admit(&fiber) != nullptr;
  }

  // The moves between states. After begin_sleep and go_away, look once more.
  void begin_search();
  void begin_sleep();
  bool end_sleep();  // True if another thread ended it.
  void end_search();
  void go_away();
  void come_back();
  // Lets the others take what this worker will not be around to run.
  void share_spare_work() { dispatcher_.share_spare_work(); }

 protected:
  WorkerSlot(Dispatcher& dispatcher, bool has_peers, bool borrowed);
  ~WorkerSlot() = default;

  // Whether the calling thread is driving this slot.
  void set_driven(bool driven) {
    current_slot = driven ? this : nullptr;
    status_.is_absent = !driven;
  }

  // Ends the worker's sleep, or its next one. Any thread.
  virtual void tickle() = 0;

  // Makes this worker the home of a fiber that is new, or that last ran on another.
  void adopt(Wakeable& fiber, WorkerStatus::Fibers counted_as) {
    if (WorkerSlot* former = fiber.home(); former == this) [[likely]] {
      status_.count(counted_as, -1, true);
    } else {
      former->status_.count(counted_as, -1, false);
      fiber.home_ = this;
    }
    status_.count(WorkerStatus::started, 1, true);
    fiber.worker_ = index_;
  }

 private:
  friend class Dispatcher;

  using State = WorkerStatus::State;

  int place(Wakeable& fiber, Wakeup wakeup) {
    sampler_.count();
    if (sampler_.is_due() || fiber.pin() != kNoWorker || slow_path() != 0) [[unlikely]] {
      return place_slow(fiber, wakeup);
    }
    return policy_.enqueue(fiber, wakeup);
  }
  int place_slow(Wakeable& fiber, Wakeup wakeup);

  // Whether a fiber that was queued for `worker` might be run by another than this one.
  [[nodiscard]] bool may_leave(int worker, Wakeup wakeup) const {
    return worker != index_ || dispatcher_.moves_fibers() || wakeup.reason == Wakeup::Reason::spawn;
  }

  Runnable* admit_marked(Wakeable& fiber);
  bool keep_or_pass_on(Wakeable& fiber);
  Runnable* next_with_pinned();
  bool wake_if(State state);

  // Wakers on other threads read this first cache line, so it is seldom written.
  Dispatcher& dispatcher_;
  Policy& policy_;
  const std::int16_t index_;
  const bool has_peers_;
  std::atomic<std::uint8_t> slow_path_ = 0;
  WorkerQueue pinned_;
  WorkerStatus status_;
  alignas(64) bool policys_turn_ = false;
  int last_relieved_ = 0;
  DelaySampler sampler_;
};

}  // namespace fiberio::detail
