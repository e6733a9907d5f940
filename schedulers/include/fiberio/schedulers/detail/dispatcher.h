#pragma once

// The dispatcher stands between whoever makes a fiber ready and the policy. It keeps pinned fibers
// to itself, and sees to it that no worker sleeps while work waits for it.
//
// Each worker has a slot, in one of four states:
//
//   running    has a fiber; looks at its queues at the next switch
//   searching  has none, and is looking
//   sleeping   in epoll_wait, or about to be
//   away       its borrowed thread is elsewhere and has no tickle pending
//
// The worker makes every move but two: a waker turns sleeping into searching, and away into
// running. Only the waker that wins that exchange writes the eventfd.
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
// a searcher that finds other work waiters what was left to it.

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include <fiberio/schedulers/policy.h>
#include <fiberio/schedulers/worker_queue.h>

namespace fiberio::detail {

[[gnu::tls_model("initial-exec")]] extern constinit thread_local WorkerSlot* current_slot;

// Hears of each fiber that becomes ready, on the waker's thread, before any worker can take it.
class WakeupListener {
 public:
  virtual void on_wakeup(Runnable& fiber, Wakeup wakeup) = 0;

 protected:
  ~WakeupListener() = default;
};

class Dispatcher {
 public:
  explicit Dispatcher(std::unique_ptr<Policy> policy) : policy_(std::move(policy)) {}

  // Call once, when every slot exists.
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

  // Any thread; null for none. It may still be called after that, so it must outlive the slots.
  void set_listener(WakeupListener* listener) {
    listener_.store(listener, std::memory_order_release);
  }

  // Gives the policy pinned fibers too. Only with one worker, and before its first fiber.
  void ignore_pins() { ignores_pins_ = true; }

  [[nodiscard]] Policy& policy() const { return *policy_; }

 private:
  friend class WorkerSlot;
  friend struct RunnableAccess;

  // Queues the fiber and says which worker to wake.
  int place(Runnable& fiber, Wakeup wakeup);
  void dispatch_from_outside(Runnable& fiber, Wakeup wakeup);
  void announce(int worker);
  void wake_any();
  void share_spare_work();
  [[nodiscard]] bool needs_searcher() const;

  std::unique_ptr<Policy> policy_;
  std::atomic<WakeupListener*> listener_ = nullptr;
  std::vector<WorkerSlot*> slots_;
  bool ignores_pins_ = false;

  // Summaries of the slots' states, updated just after them. `searching_` may lag low, even below
  // zero, which only costs a needless tickle.
  alignas(64) std::atomic<int> searching_ = 0;
  std::atomic<int> idle_ = 0;  // Searching or sleeping.

  alignas(64) std::atomic<int> visitors_ = 0;
};

// The dispatcher's side of one worker. Only that worker may call it, except where noted.
class WorkerSlot {
 public:
  WorkerSlot(const WorkerSlot&) = delete;
  WorkerSlot& operator=(const WorkerSlot&) = delete;

  // The slot that the calling thread is driving, or null. Never inlined or merged: compilers keep
  // a thread_local's address across calls, and a fiber may change threads in one.
  static WorkerSlot* current();
  // The same, only for the start of a function that is never inlined, before it can switch.
  static WorkerSlot* current_on_entry() { return current_slot; }

  [[nodiscard]] int index() const { return index_; }
  [[nodiscard]] bool has_peers() const { return has_peers_; }

  void dispatch(Runnable& fiber, Wakeup wakeup) {
    wakeup.waker = index_;
    const int worker = place(fiber, wakeup);
    if (worker != index_ && has_peers_) dispatcher_.announce(worker);
  }

  // Any thread. Makes the worker look again at whatever the caller has just changed.
  void wake();

 protected:
  WorkerSlot(Dispatcher& dispatcher, bool has_peers, bool borrowed);
  ~WorkerSlot() = default;

  // Whether the calling thread is driving this slot.
  void set_driven(bool driven) {
    current_slot = driven ? this : nullptr;
    absent_.store(!driven, std::memory_order_relaxed);
  }

  // Ends the worker's sleep, or its next one. Any thread.
  virtual void tickle() = 0;

  Runnable* next() {
    if (!pinned_.empty()) [[unlikely]] {
      return next_with_pinned();
    }
    return policy_.dequeue(index_);
  }

  // These queue the running fiber and return the next, which may be the same. Nobody is woken for a
  // fiber that simply carries on. rotate is the shortcut, and may give up with null.
  Runnable* rotate(Runnable& fiber) {
    return fiber.pin_ == kNoWorker && pinned_.empty() ? policy_.rotate(fiber, index_) : nullptr;
  }
  Runnable* requeue(Runnable& fiber) {
    const int worker = place(fiber, {.reason = Wakeup::Reason::yield, .waker = index_});
    Runnable* successor = next();
    if (worker != index_ && has_peers_ && successor != &fiber) dispatcher_.announce(worker);
    return successor;
  }

  // Only while searching.
  Runnable* steal() { return has_peers_ ? policy_.steal(index_) : nullptr; }

  bool withdraw(Runnable& fiber) { return policy_.withdraw(fiber, index_); }

  // The moves between states. After begin_sleep and go_away, look once more.
  void begin_search();
  void begin_sleep();
  bool end_sleep();  // True if another thread ended it.
  void end_search();
  void go_away();
  void come_back();
  // Lets the others take what this worker will not be around to run.
  void share_spare_work() { dispatcher_.share_spare_work(); }

  // Book-keeping for Runnable::worker and Workers::started_fibers.
  void adopt(Runnable& fiber) {
    if (fiber.started()) [[unlikely]] {
      dispatcher_.slots_[fiber.worker_]->emigrants_.fetch_add(1, std::memory_order_relaxed);
    }
    fiber.worker_ = index_;
    count_arrival(1);
  }
  void count_arrival(int change) { arrivals_ += change; }

 private:
  friend class Dispatcher;
  friend class fiberio::Workers;
  friend struct RunnableAccess;

  enum class State : std::uint8_t { running, searching, sleeping, away };

  int place(Runnable& fiber, Wakeup wakeup) {
    const bool is_plain =
        fiber.pin_ == kNoWorker && dispatcher_.listener_.load(std::memory_order_relaxed) == nullptr;
    return is_plain ? policy_.enqueue(fiber, wakeup) : dispatcher_.place(fiber, wakeup);
  }

  Runnable* next_with_pinned();
  bool wake_if(State state);

  Dispatcher& dispatcher_;
  Policy& policy_;
  const std::int16_t index_;
  const bool has_peers_;
  bool policys_turn_ = false;
  Relaxed<std::int64_t> arrivals_;  // Less those that finished here.
  WorkerQueue pinned_;

  alignas(64) std::atomic<State> state_;
  std::atomic<bool> absent_;  // Only a hint for placing fibers.
  std::atomic<std::int64_t> emigrants_ = 0;
};

}  // namespace fiberio::detail
