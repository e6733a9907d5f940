#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include <boost/intrusive/list.hpp>

#include "blocking/blocking_call.h"

namespace fiberio::detail {

inline constexpr const char* kOffloadThreadName = "fiberio-offload";

// What takes a ThreadPool's calls in a simulation. Each function does what the pool's of the same
// name does.
class PoolStandIn {
 public:
  virtual void submit(BlockingCall& call, int max_threads) = 0;
  virtual bool withdraw(BlockingCall& call) = 0;
  [[nodiscard]] virtual bool owns_calling_thread() const = 0;

 protected:
  ~PoolStandIn() = default;
};

// A queue of BlockingCalls, and a bounded number of threads that run them. Threads start as they
// are needed, and end after a second without work. It belongs to no runtime, and any fiber or
// thread may use it.
//
// A thread is running a call, idle, or searching: that is, sure to look at the queue before it
// does anything that can take long. It searches from when it is started or woken, and again from
// when its call returns. The rule is that while a call is queued, some thread is searching, unless
// no more can be had. So submit wakes a thread only if none is searching, and a thread that takes
// a call wakes another if it leaves calls behind and none is searching. A burst of quick calls thus
// shares a few wakeups, and calls that block still get a thread each, one after another.
class ThreadPool {
 public:
  explicit ThreadPool(int max_threads) : max_threads_(max_threads) {}
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  // Joins the threads. No call may be left.
  ~ThreadPool();

  // Queues the call, which must live until it has finished. Throws std::bad_alloc, or
  // std::system_error if there is no thread and none can be started; the call is then not queued.
  void submit(BlockingCall& call);

  // Takes the call off the queue. Returns false if a thread has already taken it.
  bool withdraw(BlockingCall& call);

  [[nodiscard]] bool owns_calling_thread() const;

 private:
  struct Thread : boost::intrusive::list_base_hook<> {
    std::thread handle;
    std::condition_variable wakeup;
  };
  using Threads = std::list<Thread>;
  using Lock = std::unique_lock<std::mutex>;

  // These are called with the mutex held.
  [[nodiscard]] Thread* ensure_searcher();
  void start_thread();
  bool wait_for_call(Thread& self, Lock& lock);
  static void unlock_and_wake(Lock& lock, Thread* thread);

  void work(Threads::iterator self);

  const int max_threads_;
  std::mutex mutex_;  // Guards everything below.
  boost::intrusive::list<BlockingCall> queue_;
  Threads threads_;
  // The entries of threads that have ended. They are reused and not freed, since a thread is
  // notified after the mutex is unlocked, and may have ended by then.
  Threads vacant_;
  int searching_ = 0;
  // The last to become idle is woken first, so that a light load lets the others time out.
  boost::intrusive::list<Thread> idle_;
  std::thread retired_;  // The next thread to retire joins this one, or else the destructor does.
  bool stopping_ = false;
};

}  // namespace fiberio::detail
