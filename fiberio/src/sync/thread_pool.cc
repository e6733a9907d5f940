#include "sync/thread_pool.h"

#include <pthread.h>

#include <chrono>
#include <system_error>
#include <utility>

namespace fiberio::detail {
namespace {

constinit thread_local const ThreadPool* owner_of_this_thread = nullptr;

}  // namespace

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard guard(mutex_);
    stopping_ = true;  // From here on no thread leaves the list.
    for (Thread& thread : idle_) thread.wakeup.notify_one();
  }
  for (Thread& thread : threads_) thread.handle.join();
  if (retired_.joinable()) retired_.join();
}

void ThreadPool::submit(BlockingCall& call) {
  const std::lock_guard guard(mutex_);
  if (!idle_.empty()) {
    idle_.back().wakeup.notify_one();
    idle_.pop_back();
  } else if (std::ssize(threads_) < max_threads_) {
    Threads fresh(1);
    try {
      fresh.front().handle = std::thread(&ThreadPool::work, this, fresh.begin());
      threads_.splice(threads_.end(), fresh);
    } catch (const std::system_error&) {
      if (threads_.empty()) throw;  // Otherwise the call waits for one of the busy threads.
    }
  }
  queue_.push_back(call);
}

bool ThreadPool::withdraw(BlockingCall& call) {
  const std::lock_guard guard(mutex_);
  if (!call.is_linked()) return false;
  queue_.erase(queue_.iterator_to(call));
  return true;
}

// It is never inlined, since a fiber may have changed threads in its caller.
[[gnu::noinline]] bool ThreadPool::owns_calling_thread() const {
  return owner_of_this_thread == this;
}

void ThreadPool::work(Threads::iterator self) {
  owner_of_this_thread = this;
  pthread_setname_np(pthread_self(), kOffloadThreadName);
  std::unique_lock lock(mutex_);
  while (wait_for_call(*self, lock)) {
    BlockingCall& call = queue_.front();
    queue_.pop_front();
    lock.unlock();
    call.run();
    lock.lock();
    // Under the mutex, so that the caller's next call finds this thread idle and starts no other.
    call.finished.set();
  }
  if (stopping_) return;
  std::thread former = std::exchange(retired_, std::move(self->handle));
  threads_.erase(self);
  lock.unlock();
  if (former.joinable()) former.join();
}

// Returns false if the thread is to end.
bool ThreadPool::wait_for_call(Thread& self, std::unique_lock<std::mutex>& lock) {
  constexpr std::chrono::seconds kIdleTimeout{1};
  while (queue_.empty() && !stopping_) {
    idle_.push_back(self);
    self.wakeup.wait_for(lock, kIdleTimeout, [&] { return !self.is_linked() || stopping_; });
    if (self.is_linked()) {
      idle_.erase(idle_.iterator_to(self));
      break;
    }
  }
  return !queue_.empty();
}

}  // namespace fiberio::detail
