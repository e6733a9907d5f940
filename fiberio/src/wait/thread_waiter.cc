#include "wait/thread_waiter.h"

#include <pthread.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <new>
#include <thread>

#include <absl/container/inlined_vector.h>

#include <fiberio/reactor/detail/timespec.h>

#include "worker/worker.h"

namespace fiberio::detail {

namespace {

// Never destroyed: it owns nothing, and destructors of statics and thread_locals may still wait.
using Storage = std::array<std::byte, sizeof(ThreadWaiter)>;
alignas(ThreadWaiter) constinit thread_local Storage storage = {};
[[gnu::tls_model("initial-exec")]] constinit thread_local ThreadWaiter* this_threads = nullptr;

}  // namespace

[[gnu::noinline]] ThreadWaiter& ThreadWaiter::current() {
  if (this_threads == nullptr) this_threads = new (storage.data()) ThreadWaiter;
  return *this_threads;
}

const ThreadWaiter* ThreadWaiter::current_if_any() { return this_threads; }

void ThreadWaiter::block(TimePoint alarm, std::span<pollfd> polled) {
  const bool drives_one = lent_to_ != nullptr && lent_to_->next_on_thread == nullptr;
  Lock lock(mutex_);
  while (!scheduled_) {
    if (polled.empty() && drives_one) {
      drive(lock, alarm);
    } else if (polled.empty() && lent_to_ == nullptr) {
      sleep(lock, alarm);
    } else if (poll(lock, alarm, polled)) {
      // The thread is its own reactor. If it loses the claim, the winner will schedule it.
      if (wait_word().claim() && wait_word().deliver()) return;
      polled = {};
    }
    if (!scheduled_ && alarm != TimePoint::max() && now() >= alarm) {
      if (wait_word().nudge()) return;
      alarm = TimePoint::max();
    }
  }
  scheduled_ = false;
}

void ThreadWaiter::wake_directly() {
  const Lock lock(mutex_);
  scheduled_ = true;
  if (driving_ != nullptr) {
    driving_->recall();
  } else if (eventfd_ >= 0) {
    eventfd_write(eventfd_, 1);
  } else {
    unblocked_.notify_one();
  }
}

void ThreadWaiter::sleep(Lock& lock, TimePoint alarm) {
  if (alarm == TimePoint::max()) {
    unblocked_.wait(lock);
  } else {
    // Some builds of libstdc++ have wait_until follow the wall clock.
    const timespec time = to_timespec(alarm.time_since_epoch());
    pthread_cond_clockwait(unblocked_.native_handle(), mutex_.native_handle(), CLOCK_MONOTONIC,
                           &time);
  }
}

void ThreadWaiter::drive(Lock& lock, TimePoint alarm) {
  Worker& worker = *lent_to_;
  driving_ = &worker;
  lock.unlock();
  {
    WaitAlarm timer(*this);
    if (alarm != TimePoint::max()) timer.fire_by(alarm, worker.timers());
    worker.run_until_recalled();
  }
  lock.lock();
  driving_ = nullptr;
  worker.forget_recall();
}

bool ThreadWaiter::poll(Lock& lock, TimePoint alarm, std::span<pollfd> polled) {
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
  eventfd_t count = 0;
  if (eventfd_ >= 0 && (scheduled_ || all.front().revents != 0)) eventfd_read(eventfd_, &count);
  if (scheduled_ && driving_ != nullptr) driving_->forget_recall();
  driving_ = nullptr;
  eventfd_ = -1;

  if (scheduled_ || polled.empty()) return false;
  std::copy_n(all.begin(), polled.size(), polled.begin());
  return std::ranges::any_of(polled.subspan(1), [](pollfd each) { return each.revents != 0; });
}

void ThreadWaiter::drive_once() {
  for (Worker* worker = lent_to_; worker != nullptr; worker = worker->next_on_thread) {
    worker->run_ready();
  }
}

void ThreadWaiter::yield() {
  current().drive_once();
  std::this_thread::yield();
}

void ThreadWaiter::lend_to(Worker& worker) {
  // A forked child that drove its parent's worker would take the parent's events.
  [[maybe_unused]] static const int kOnce =
      pthread_atfork(nullptr, nullptr, [] { current().lent_to_ = nullptr; });
  worker.next_on_thread = std::exchange(lent_to_, &worker);
}

void ThreadWaiter::take_back_from(Worker& worker) {
  Worker** link = &lent_to_;
  while (*link != &worker) link = &(*link)->next_on_thread;
  *link = worker.next_on_thread;
}

}  // namespace fiberio::detail
