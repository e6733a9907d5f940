// The part of a worker that runs on its thread's own stack: polling, searching and sleeping.

#include <utility>

#include "runtime/runtime_state.h"
#include "wait/thread_role.h"
#include "worker/worker.h"

namespace fiberio::detail {

Worker::Worker(RuntimeState& runtime, WorkerSetup setup)
    : WorkerSlot(runtime.dispatcher(), setup.has_peers, setup.borrowed),
      borrowed_(setup.borrowed),
      runtime_(runtime),
      stacks_(runtime.default_stacks()),
      reactor_(runtime.reactors(), &runtime.dispatcher(), !setup.borrowed) {
  set_care(Care::sanitized, has_sanitizer());
  if (setup.ring) reactor_.add_ring(setup.sqpoll);
}

void Worker::start() {
  thread_ = pthread_self();
  watch_for_exit();
  if (Ring* ring = reactor_.ring()) ring->start();
}

void Worker::join_monitor(Monitor& monitor) {
  reactor_.add_tick(monitor.tick_fd());
  monitor_ = &monitor;
}

void Worker::set_care(Care care, bool on) {
  const auto bit = static_cast<std::uint8_t>(care);
  on ? cares_.fetch_or(bit, std::memory_order_release)
     : cares_.fetch_and(static_cast<std::uint8_t>(~bit), std::memory_order_release);
}

void Worker::tickle() {
  meter_.tickles.fetch_add(1, std::memory_order_relaxed);
  reactor_.tickle();
}

void Worker::begin_driving() {
  exceptions_ = ExceptionState::of_this_thread();
  FloatMode().apply();
  if (hooks_link != nullptr) hooks_link->greet_thread();
  set_driven(true);
  come_back();
  begin_work();
}

void Worker::end_driving() {
  if (Ring* ring = reactor_.ring()) ring->flush();
  meter_.end_stretch(now());
  set_awake(false);
  set_driven(false);
}

void Worker::begin_work() {
  meter_.begin_stretch(now());
  fence();
  if (Observer* observer = runtime_.observer()) observer->on_busy(*this);
}

void Worker::set_awake(bool awake) {
  if (monitor_ == nullptr || std::exchange(awake_, awake) == awake) return;
  monitor_->count_awake(awake ? 1 : -1);
}

void Worker::run_until_recalled() {
  begin_driving();
  while (held_ != nullptr || !is_recalled()) {
    if (poll_is_due_) poll();
    Runnable* fiber = std::exchange(held_, nullptr);
    if (fiber == nullptr) fiber = next();
    if (fiber == nullptr) fiber = search();
    if (fiber == nullptr) continue;
    set_awake(true);
    resume(*fiber);
  }
  if (borrowed_) leave_work_behind();
  end_driving();
}

// The slot stays "running" with a tickle pending, which spares wakers the syscall and has a foreign
// loop call run_ready.
void Worker::leave_work_behind() {
  come_back();
  reactor_.tickle();
  share_spare_work();
}

bool Worker::run_ready() {
  begin_driving();
  poll();
  RunQueue ready;
  if (held_ != nullptr) ready.push_back(*std::exchange(held_, nullptr));
  while (Runnable* fiber = next()) ready.push_back(*fiber);
  const bool any = !ready.empty();
  set_awake(any);

  recalled_.store(true, std::memory_order_relaxed);  // Each comes straight back here.
  ready.clear_and_dispose([this](Runnable* fiber) { resume(*fiber); });
  forget_recall();

  if (any && has_peers()) {
    leave_work_behind();
  } else {
    go_away();
    held_ = next();
    // It must not leave with a fiber that another worker could run.
    if (held_ != nullptr && has_peers()) {
      dispatch(*std::exchange(held_, nullptr), {.reason = Wakeup::Reason::yield});
      leave_work_behind();
    }
    if (held_ != nullptr) leave_work_behind();
  }
  reactor_.set_alarm(timers_.next());
  end_driving();
  return any;
}

void Worker::recall() {
  recalled_.store(true, std::memory_order_relaxed);
  wake();
}

Runnable* Worker::next_or_stolen() {
  if (Runnable* fiber = next()) return fiber;
  Runnable* stolen = steal();
  if (stolen != nullptr) meter_.steals += 1;
  return stolen;
}

// Null only if recalled.
Runnable* Worker::search() {
  meter_.end_stretch(now());
  begin_search();
  Runnable* fiber = next_or_stolen();
  while (fiber == nullptr && !is_recalled()) {
    if (linger_.is_worth_trying()) fiber = linger();
    if (fiber == nullptr) fiber = sleep();
  }
  end_search();
  begin_work();
  return fiber;
}

Runnable* Worker::linger() {
  constexpr int kLooksPerPoll = 64;
  for (const TimePoint end = now() + Linger::kDuration; now() < end;) {
    for (int look = 0; look < kLooksPerPoll; ++look) {
      if (is_recalled()) return nullptr;
      if (Runnable* fiber = next_or_stolen()) {
        linger_.succeeded();
        return fiber;
      }
      relax_cpu();
    }
    poll();
    if (Runnable* fiber = next()) {
      linger_.woke(false);  // A sleep would have caught that just as well.
      return fiber;
    }
  }
  linger_.failed();
  return nullptr;
}

Runnable* Worker::sleep() {
  delay_point();
  begin_sleep();
  stacks_.share_if_exhausted();
  Runnable* fiber = next_or_stolen();
  if (fiber != nullptr || is_recalled()) {
    end_sleep();
    return fiber;
  }
  const TimePoint alarm = timers_.next();
  const bool overdue = alarm != TimePoint::max() && alarm <= now();
  if (!overdue) {
    reactor_.set_alarm(alarm);
    set_awake(false);
  }
  reactor_.collect(!overdue);
  linger_.woke(end_sleep());
  pacer_.slept();
  handle_events();
  return next_or_stolen();
}

void Worker::poll() {
  stacks_.share_if_exhausted();
  reactor_.collect(false);
  handle_events();
}

// Descriptors come first: when an event and its Timeout are both late, the event wins.
void Worker::handle_events() {
  constexpr std::uint64_t kPollsPerClearance = 4096;
  const Reactor::Delivered delivered = reactor_.deliver();
  const TimePoint time = now();
  reactor_.note_time(time);
  if ((meter_.polls += 1) % kPollsPerClearance == 0) blocks_.empty_out();
  meter_.events += delivered.events;
  const int rung = timers_.fire_due(time);
  meter_.timers += rung;
  if (meter_.is_busy()) meter_.restart_stretch(time);
  pacer_.polled(time, delivered.events + rung > 0);
  poll_is_due_ = false;
  if (delivered.ticked) help_stuck_peers();
}

void Worker::help_stuck_peers() {
  monitor_->acknowledge_tick();
  const TimePoint time = now();
  for (int other = 0; other < runtime_.worker_count(); ++other) {
    Worker& peer = runtime_.worker(other);
    if (&peer == this || peer.meter_.stretch_at(time) < Monitor::kStuckAfter) continue;
    const Reactor::Delivered delivered = reactor_.deliver_for(peer.reactor_);
    if (delivered.ticked) monitor_->acknowledge_tick();
    meter_.events += delivered.events;
    meter_.timers += peer.timers_.fire_due(time);
  }
}

}  // namespace fiberio::detail
