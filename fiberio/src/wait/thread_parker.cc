#include "wait/thread_parker.h"

#include <pthread.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <thread>

#include <absl/container/inlined_vector.h>

#include <fiberio/reactor/detail/timespec.h>

namespace fiberio::detail {

void ThreadParker::block(TimePoint alarm, std::span<pollfd> polled) {
  const bool drives_one = lent_to_ != nullptr && lent_to_->next_on_thread == nullptr;
  Lock lock(mutex_);
  while (!scheduled_) {
    if (polled.empty() && drives_one) {
      drive(lock, alarm);
    } else if (polled.empty() && lent_to_ == nullptr) {
      sleep(lock, alarm);
    } else if (poll(lock, alarm, polled)) {
      // The thread is its own reactor. If it loses the claim, the winner will schedule it.
      if (thread_.wait_word().claim() && thread_.wait_word().deliver()) return;
      polled = {};
    }
    if (!scheduled_ && alarm != TimePoint::max() && now() >= alarm) {
      if (thread_.wait_word().nudge()) return;
      alarm = TimePoint::max();
    }
  }
  scheduled_ = false;
}

void ThreadParker::unblock() {
  const Lock lock(mutex_);
  scheduled_ = true;
  if (driving_ != nullptr) {
    driving_->recall();
  } else if (eventfd_ >= 0) {
    raise_eventfd(eventfd_);
  } else {
    unblocked_.notify_one();
  }
}

void ThreadParker::sleep(Lock& lock, TimePoint alarm) {
  if (alarm == TimePoint::max()) {
    unblocked_.wait(lock);
  } else {
    // Some builds of libstdc++ have wait_until follow the wall clock.
    const timespec time = to_timespec(alarm.time_since_epoch());
    pthread_cond_clockwait(unblocked_.native_handle(), mutex_.native_handle(), CLOCK_MONOTONIC,
                           &time);
  }
}

void ThreadParker::drive(Lock& lock, TimePoint alarm) {
  Worker& worker = *lent_to_;
  driving_ = &worker;
  lock.unlock();
  {
    WaitAlarm timer(thread_);
    if (alarm != TimePoint::max()) timer.fire_by(alarm, worker.timers());
    worker.run_until_recalled();
  }
  lock.lock();
  driving_ = nullptr;
  worker.forget_recall();
}

bool ThreadParker::poll(Lock& lock, TimePoint alarm, std::span<pollfd> polled) {
  lock.unlock();
  drive_once();
  absl::InlinedVector<pollfd, 4> all(polled.begin(), polled.end());
  for (Worker* worker = lent_to_; worker != nullptr; worker = worker->next_on_thread) {
    all.push_back({.fd = worker->reactor().fd(), .events = POLLIN, .revents = 0});
  }
  lock.lock();
  if (scheduled_) return false;

  // Without an eventfd of the caller's, a worker's serves.
  if (polled.empty()) {
    driving_ = lent_to_;
  } else {
    eventfd_ = polled.front().fd;
  }
  lock.unlock();
  const TimePoint start = now();
  const timespec timeout = to_timespec(std::max(alarm, start) - start);
  libc.ppoll(all.data(), all.size(), alarm == TimePoint::max() ? nullptr : &timeout, nullptr);
  lock.lock();
  // The wait may go on after a nudge, or after a forked child's write.
  if (eventfd_ >= 0 && (scheduled_ || all.front().revents != 0)) clear_eventfd(eventfd_);
  if (scheduled_ && driving_ != nullptr) driving_->forget_recall();
  driving_ = nullptr;
  eventfd_ = -1;

  if (scheduled_ || polled.empty()) return false;
  std::copy_n(all.begin(), polled.size(), polled.begin());
  return std::ranges::any_of(polled.subspan(1), [](pollfd each) { return each.revents != 0; });
}

void ThreadParker::drive_once() {
  for (Worker* worker = lent_to_; worker != nullptr; worker = worker->next_on_thread) {
    worker->run_ready();
  }
}

void ThreadParker::yield() {
  drive_once();
  std::this_thread::yield();
}

void ThreadParker::lend_to(Worker& worker) {
  worker.next_on_thread = std::exchange(lent_to_, &worker);
}

void ThreadParker::take_back_from(Worker& worker) {
  Worker** link = &lent_to_;
  while (*link != &worker) link = &(*link)->next_on_thread;
  *link = worker.next_on_thread;
}

}  // namespace fiberio::detail
