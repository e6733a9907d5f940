#include "sync/offload_pool.h"

#include <pthread.h>

#include <chrono>
#include <new>
#include <system_error>
#include <utility>

#include "runtime/runtime_state.h"
#include "wait/thread_role.h"

namespace fiberio::detail {
namespace {

constexpr std::chrono::seconds kLongestIdle{1};

}  // namespace

OffloadPool::OffloadPool(RuntimeState& runtime) : OffloadPool(runtime.offload_threads()) {}

OffloadPool::~OffloadPool() {
  {
    const std::lock_guard guard(mutex_);
    stopping_ = true;  // From here on no helper leaves the list.
    for (Helper& helper : idle_) helper.called.notify_one();
  }
  for (Helper& helper : helpers_) helper.thread.join();
  if (retired_.joinable()) retired_.join();
}

void OffloadPool::submit(Job& job) {
  const std::lock_guard guard(mutex_);
  if (!idle_.empty()) {
    idle_.back().called.notify_one();
    idle_.pop_back();
  } else if (std::ssize(helpers_) < most_threads_) {
    const auto helper = helpers_.emplace(helpers_.end());
    try {
      helper->thread = std::thread(&OffloadPool::work, this, helper);
    } catch (const std::bad_alloc&) {
      helpers_.erase(helper);
      throw;
    } catch (const std::system_error& error) {
      helpers_.erase(helper);
      if (helpers_.empty()) throw std::system_error(error.code(), "starting a thread for offload");
    }
  }
  jobs_.push_back(job);
}

bool OffloadPool::withdraw(Job& job) {
  const std::lock_guard guard(mutex_);
  if (!job.is_linked()) return false;
  jobs_.erase(jobs_.iterator_to(job));
  return true;
}

void OffloadPool::work(Helpers::iterator self) {
  pthread_setname_np(pthread_self(), "fiberio-offload");
  std::unique_lock lock(mutex_);
  while (wait_for_job(*self, lock)) {
    Job& job = jobs_.front();
    jobs_.pop_front();
    lock.unlock();
    watch_for_exit();
    job.started.set();
    offloading_for = job.runtime;
    try {
      job.call();
    } catch (...) {
      job.exception = std::current_exception();
    }
    offloading_for = nullptr;
    lock.lock();
    // Under the mutex, so that the caller's next job finds this helper idle and starts no other.
    job.finished.set();
  }
  if (stopping_) return;
  std::thread former = std::exchange(retired_, std::move(self->thread));
  helpers_.erase(self);
  lock.unlock();
  if (former.joinable()) former.join();
}

bool OffloadPool::wait_for_job(Helper& self, std::unique_lock<std::mutex>& lock) {
  while (jobs_.empty() && !stopping_) {
    idle_.push_back(self);
    self.called.wait_for(lock, kLongestIdle, [&] { return !self.is_linked() || stopping_; });
    if (self.is_linked()) {
      idle_.erase(idle_.iterator_to(self));
      break;
    }
  }
  return !jobs_.empty();
}

}  // namespace fiberio::detail
