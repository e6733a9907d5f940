#include "worker/worker.h"

#include <algorithm>
#include <utility>

namespace fiberio::detail {

constinit std::atomic<std::uint64_t> IdSource::first_free = 1;

Worker::Worker(WorkerOwner& owner, Dispatcher& dispatcher, const WorkerSetup& setup)
    : Switcher(dispatcher, setup.has_peers, setup.borrowed, setup.ticker != nullptr, setup.entry),
      owner_(owner),
      borrowed_(setup.borrowed),
      driver_(setup.reactors, *this, !setup.borrowed, pacer_, setup.ticker) {
  if (setup.ring) reactor().add_ring(setup.sqpoll);
}

void Worker::start() {
  thread_ = pthread_self();
  if (Ring* ring = reactor().ring()) ring->start();
}

void Worker::run_until_recalled() {
  begin_driving();
  while (held_ != nullptr || yielder_ != nullptr || !is_recalled()) {
    if (pacer_.is_due()) {
      driver_.poll();
      relieve_stuck_peer();
    }
    if (yielder_ != nullptr) held_ = requeue(*std::exchange(yielder_, nullptr));
    Runnable* fiber = std::exchange(held_, nullptr);
    if (fiber == nullptr) fiber = next();
    if (fiber == nullptr) fiber = search();
    if (fiber != nullptr) run(*fiber);
  }
  if (borrowed_) leave_work_behind();
  end_driving();
}

// Returns when this fiber, or any that has followed it, switches to the loop.
void Worker::run(Runnable& fiber) {
  resume(fiber);
  owner_.between_fibers(*this);
}

// Null only if recalled.
Runnable* Worker::search() {
  driver_.meter.end_stretch(now());
  begin_search();
  Runnable* fiber = idler_.look();
  while (fiber == nullptr && !is_recalled()) {
    owner_.between_fibers(*this);
    fiber = idler_.wait();
  }
  end_search();
  begin_work();
  return fiber;
}

bool Worker::run_ready() {
  begin_driving();
  driver_.poll();
  owner_.between_fibers(*this);
  RunQueue ready;
  if (held_ != nullptr) ready.push_back(*std::exchange(held_, nullptr));
  while (Runnable* fiber = next()) ready.push_back(*fiber);
  const bool any = !ready.empty();

  set_slow_path(recalled, true);  // Each comes straight back here.
  ready.clear_and_dispose([this](Runnable* fiber) { run(*fiber); });
  forget_recall();

  if (any && has_peers()) {
    leave_work_behind();
  } else {
    go_away();
    held_ = next();
    // It must not leave with a fiber that another worker could run.
    if (held_ != nullptr && has_peers()) {
      dispatch(static_cast<Wakeable&>(*std::exchange(held_, nullptr)),
               {.reason = Wakeup::Reason::yield});
      leave_work_behind();
    }
    if (held_ != nullptr) leave_work_behind();
  }
  reactor().set_alarm(std::min(timers().next(), next_release()));
  end_driving();
  return any;
}

// The slot stays "running" with a tickle pending, which spares wakers the syscall and has a foreign
// loop call run_ready.
void Worker::leave_work_behind() {
  come_back();
  reactor().tickle();
  share_spare_work();
}

void Worker::tickle() {
  driver_.meter.tickles.fetch_add(1, std::memory_order_relaxed);
  reactor().tickle();
}

void Worker::begin_driving() {
  bind_to_thread();
  dispatcher().tell_observers(&Observer::on_drive);
  set_driven(true);
  come_back();
  begin_work();
}

void Worker::end_driving() {
  if (Ring* ring = reactor().ring()) ring->flush();
  driver_.meter.end_stretch(now());
  set_driven(false);
}

void Worker::begin_work() {
  const TimePoint time = now();
  driver_.meter.begin_stretch(time);
  fence();
  driver_.ask_for_tick(time);
  dispatcher().tell_observers(&Observer::on_busy);
}

}  // namespace fiberio::detail
