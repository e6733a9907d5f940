#pragma once

#include <pthread.h>

#include "worker/block_cache.h"
#include "worker/blocked_call.h"
#include "worker/driver.h"
#include "worker/handoff.h"
#include "worker/id_source.h"
#include "worker/idler.h"
#include "worker/switcher.h"

namespace fiberio::detail {

class Worker;

// Whoever has made a worker.
class WorkerOwner {
 public:
  // For housekeeping. The worker calls it from its loop: after each run of fibers, and each time
  // before it waits for more.
  virtual void between_fibers(Worker& worker) = 0;

 protected:
  ~WorkerOwner() = default;
};

struct WorkerSetup {
  ReactorGroup& reactors;
  Ticker* ticker;    // Null if there is no Monitor.
  EntryPoint entry;  // Where every fiber starts.
  bool has_peers;
  bool borrowed;  // It has no thread of its own, and starts out away.
  bool ring;
  bool sqpoll;
};

// Runs fibers on one thread. This class is the loop on the thread's own stack, which ties together
// the Switcher (from one fiber to the next), the Driver (events) and the Idler (finding work).
class Worker final : public Switcher {
 public:
  Worker(WorkerOwner& owner, Dispatcher& dispatcher, const WorkerSetup& setup);

  // For the worker's thread, before its first fiber.
  void start();

  // These are null on a plain thread. WorkerSlot says which to use.
  static Worker* current() { return static_cast<Worker*>(WorkerSlot::current()); }
  static Worker* current_on_entry() { return static_cast<Worker*>(WorkerSlot::current_on_entry()); }

  // For the worker's thread, outside any fiber.
  void run_until_recalled();
  bool run_ready();  // Gives each ready fiber one turn, without sleeping. False if there was none.

  // Any thread. Ends run_until_recalled at the next switch. The flag is only a request to look: the
  // loop's caller has its own lock for the reason, and the dispatcher orders it against sleep.
  void recall() {
    set_slow_path(recalled, true);
    wake();
  }
  void forget_recall() { set_slow_path(recalled, false); }

  // Any thread.
  void arm(Alarm& alarm, TimePoint time) {
    if (timers().arm(alarm, time) && current() != this) wake();
  }

  // Counts a spawn by the running fiber, and says whether it is time to ask is_in_spawn_loop.
  bool count_spawn() { return (++spawns_ % kSpawnsOfALoop) == 0; }
  // Whether the present turn has lasted long, and made every spawn since the last call.
  bool is_in_spawn_loop() {
    return std::exchange(turn_of_spawns_, switches()) == switches() &&
           meter().stretch_at(now()) >= PollPacer::kLongestTurn;
  }

  [[nodiscard]] WorkerOwner& owner() const { return owner_; }
  [[nodiscard]] TimePoint last_poll() const { return pacer_.last_poll(); }
  // Zero until it has started. Any thread.
  [[nodiscard]] const Relaxed<pthread_t>& thread() const { return thread_; }
  [[nodiscard]] const WorkerMeter& meter() const { return driver_.meter; }
  Driver& driver() { return driver_; }
  Reactor& reactor() { return driver_.reactor; }
  TimerQueue& timers() { return driver_.timers; }
  BlockCache& blocks() { return blocks_; }
  BufferCache& buffers() { return buffers_; }
  HandoffList& handoffs() { return handoffs_; }

  Worker* next_on_thread = nullptr;  // ThreadParker's list of the workers that borrow its thread.
  BlockedCall blocked_call;
  IdSource ids;

 private:
  static constexpr unsigned kSpawnsOfALoop = 1024;

  void tickle() override;

  void begin_driving();
  void end_driving();
  void begin_work();
  void run(Runnable& fiber);
  Runnable* search();
  void leave_work_behind();

  WorkerOwner& owner_;
  const bool borrowed_;
  unsigned spawns_ = 0;
  std::uint64_t turn_of_spawns_ = 0;
  Relaxed<pthread_t> thread_;
  BlockCache blocks_;
  Driver driver_;
  Idler idler_{*this, driver_};
  HandoffList handoffs_;
  BufferCache buffers_;
};

}  // namespace fiberio::detail
