#include <mutex>

#include <fiberio/schedulers/worker_queue.h>

namespace fiberio {

void WorkerQueue::post(Runnable& fiber) {
  const detail::SpinGuard guard(lock_);
  inbox_.push_back(fiber);
  has_mail_.store(true, std::memory_order_relaxed);
}

void WorkerQueue::collect() {
  const detail::SpinGuard guard(lock_);
  own_.splice(own_.end(), inbox_);
  has_mail_.store(false, std::memory_order_relaxed);
}

}  // namespace fiberio
