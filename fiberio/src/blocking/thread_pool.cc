#include "blocking/thread_pool.h"

#include <pthread.h>

#include <chrono>
#include <exception>
#include <utility>

#include "base/simulation.h"
#include "task/hooks_link.h"

namespace fiberio::detail {
namespace {

constinit thread_local const ThreadPool* owner_of_this_thread = nullptr;

}  // namespace

ThreadPool::~ThreadPool() {
  const HooksOff off;  // The threads are idle, and a hooked join would start another.
  {
    const std::lock_guard guard(mutex_);
    stopping_ = true;  // From here on no thread leaves the list.
    for (Thread& thread : idle_) thread.wakeup.notify_one();
  }
  for (Thread& thread : threads_) thread.handle.join();
  if (retired_.joinable()) retired_.join();
}

void ThreadPool::submit(BlockingCall& call) {
  if (simulation != nullptr) return simulation->stand_in_for(this).submit(call, max_threads_);
  Lock lock(mutex_);
  Thread* const woken = ensure_searcher();
  queue_.push_back(call);
  unlock_and_wake(lock, woken);
}

// Returns the idle thread that is to search, if it takes one. Throws only if there is no thread.
ThreadPool::Thread* ThreadPool::ensure_searcher() {
  if (searching_ > 0) return nullptr;
  if (!idle_.empty()) {
    Thread& thread = idle_.back();
    idle_.pop_back();
    ++searching_;
    return &thread;
  }
  try {
    if (std::ssize(threads_) < max_threads_) start_thread();
  } catch (const std::exception&) {
    if (threads_.empty()) throw;  // Otherwise the calls wait for one of the busy threads.
  }
  return nullptr;
}

void ThreadPool::start_thread() {
  if (vacant_.empty()) vacant_.emplace_back();
  vacant_.front().handle = std::thread(&ThreadPool::work, this, vacant_.begin());
  threads_.splice(threads_.end(), vacant_, vacant_.begin());
  ++searching_;
}

// In the other order, the thread would often wake only to wait for the mutex.
void ThreadPool::unlock_and_wake(Lock& lock, Thread* thread) {
  lock.unlock();
  if (thread != nullptr) thread->wakeup.notify_one();
}

bool ThreadPool::withdraw(BlockingCall& call) {
  if (simulation != nullptr) return simulation->stand_in_for(this).withdraw(call);
  const std::lock_guard guard(mutex_);
  if (!call.is_linked()) return false;
  queue_.erase(queue_.iterator_to(call));
  return true;
}

// It is never inlined, since a fiber may have changed threads in its caller.
[[gnu::noinline]] bool ThreadPool::owns_calling_thread() const {
  if (simulation != nullptr) return simulation->stand_in_for(this).owns_calling_thread();
  return owner_of_this_thread == this;
}

void ThreadPool::work(Threads::iterator self) {
  owner_of_this_thread = this;
  pthread_setname_np(pthread_self(), kOffloadThreadName);
  Lock lock(mutex_);
  while (wait_for_call(*self, lock)) {
    BlockingCall& call = queue_.front();
    queue_.pop_front();
    --searching_;
    unlock_and_wake(lock, queue_.empty() ? nullptr : ensure_searcher());
    call.run();
    // It searches before the caller hears, so that the caller's next call wakes no other thread.
    lock.lock();
    ++searching_;
    lock.unlock();
    call.finished.set();
    lock.lock();
  }
  if (stopping_) return;
  std::thread former = std::exchange(retired_, std::move(self->handle));
  vacant_.splice(vacant_.end(), threads_, self);
  lock.unlock();
  if (former.joinable()) former.join();
}

// The thread is searching before this, and afterwards too unless it is to end, which false says.
bool ThreadPool::wait_for_call(Thread& self, Lock& lock) {
  constexpr std::chrono::seconds kIdleTimeout{1};
  while (queue_.empty() && !stopping_) {
    --searching_;
    idle_.push_back(self);
    self.wakeup.wait_for(lock, kIdleTimeout, [&] { return !self.is_linked() || stopping_; });
    if (self.is_linked()) {
      idle_.erase(idle_.iterator_to(self));
      if (queue_.empty()) return false;
      ++searching_;
    }
  }
  return !queue_.empty();
}

}  // namespace fiberio::detail
