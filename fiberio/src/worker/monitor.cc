#include "worker/monitor.h"

#include <pthread.h>

#include <algorithm>

#include <fiberio/reactor/detail/libc.h>
#include <fiberio/reactor/detail/timespec.h>

#include "base/signals_blocked.h"

namespace fiberio::detail {
namespace {

constexpr std::chrono::microseconds kStuckAfter{500};
constexpr std::chrono::seconds kAlertFor{1};

bool seems_stuck(const Worker& worker, TimePoint time) {
  return worker.has_peers() && worker.meter().stretch_at(time) >= kStuckAfter;
}

}  // namespace

Monitor::Monitor(Ticker& ticker, std::span<const std::unique_ptr<Worker>> workers)
    : ticker_(ticker), workers_(workers) {
  stuck_.reserve(workers.size());
  polled_.reserve(workers.size() + 1);
  const SignalsBlocked blocked;
  thread_ = std::thread([this] { run(); });
}

Monitor::~Monitor() {
  is_stopping_ = true;
  fence();
  ticker_.tick_by(TimePoint::min());
  thread_.join();
}

void Monitor::run() {
  pthread_setname_np(pthread_self(), "fiberio-monitor");
  while (!is_stopping_) {
    sleep();
    const TimePoint time = now();
    for (std::size_t index = 0; index < stuck_.size(); ++index) {
      Stuck& stuck = stuck_[index];
      if (!seems_stuck(*stuck.worker, time)) continue;
      stuck.is_owed_a_tickle |= stuck.worker->driver().stand_in(polled_[index + 1].revents != 0);
    }
    const bool is_tick = polled_.front().revents != 0;
    if (is_tick) tick(time);
    release_unstuck(time);
  }
}

void Monitor::sleep() {
  polled_.assign(1, {.fd = ticker_.fd(), .events = POLLIN, .revents = 0});
  TimePoint until = TimePoint::max();
  for (const Stuck& stuck : stuck_) {
    polled_.push_back({.fd = stuck.worker->reactor().epoll_fd(), .events = POLLIN, .revents = 0});
    until = std::min(until, stuck.worker->timers().next());
  }
  const TimePoint start = now();
  const timespec timeout = to_timespec(std::max(until, start) - start);
  libc.ppoll(polled_.data(), polled_.size(), until == TimePoint::max() ? nullptr : &timeout,
             nullptr);
}

void Monitor::tick(TimePoint time) {
  ticker_.acknowledge();
  for (const std::unique_ptr<Worker>& worker : workers_) {
    worker->hurry();
    if (worker->status().is_stuck || !seems_stuck(*worker, time)) continue;
    alert_until_ = time + kAlertFor;
    stuck_.push_back({.worker = worker.get()});
    worker->set_stuck(true);
  }
  revoke_handoffs(time);
  ticker_.is_alert = time < alert_until_;
  for (const std::unique_ptr<Worker>& worker : workers_) worker->driver().ask_for_tick(time);
}

// A lock may pass from one stuck worker to another, and back.
void Monitor::revoke_handoffs(TimePoint time) {
  const auto revoke = [time](const Stuck& stuck) {
    Worker& worker = *stuck.worker;
    return seems_stuck(worker, time) &&
           worker.handoffs().revoke_overdue(worker, worker.meter().stretch_at(time));
  };
  while (std::ranges::count_if(stuck_, revoke) > 0) continue;
}

void Monitor::release_unstuck(TimePoint time) {
  std::erase_if(stuck_, [time](const Stuck& stuck) {
    if (seems_stuck(*stuck.worker, time)) return false;
    stuck.worker->set_stuck(false);
    stuck.worker->reactor().recheck_signals();
    if (stuck.is_owed_a_tickle) stuck.worker->reactor().tickle();
    return true;
  });
}

}  // namespace fiberio::detail
