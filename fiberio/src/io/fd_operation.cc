#include "io/fd_operation.h"

#include <utility>

#include "runtime/runtime_state.h"
#include "wait/poll_set.h"

namespace fiberio::detail {
namespace {

// `polled` is null for a fiber.
[[gnu::always_inline]] inline IoResult prepare_and_park(Waiter& waiter, FdWait& wait,
                                                        TimePoint until, PollSet* polled) {
  SpinGuard guard(wait.ref.context->lock());
  const IoResult prepared = wait.prepare(poller_for(waiter, wait.ref));
  if (prepared.outcome == Outcome::cancelled) waiter.note_cancellation();
  if (!prepared.would_block()) return prepared;

  ParkOptions options = {.awaited = awaited_by(wait), .until = until};
  if (polled != nullptr) {
    const IoResult added = polled->add(poll_entry(wait.ref.fd, wait.direction));
    if (!added.ok()) return added;
    options.polled = polled->entries();
  }
  wait.runnable = &waiter;
  waiter.open_wait(Interruptible::yes);
  wait.join();
  guard.unlock();
  const Outcome outcome = waiter.park(options);
  if (wait.must_leave()) [[unlikely]] {
    wait.leave();
    if (outcome == Outcome::deadline_exceeded && wait.is_consumer && wait.check().ok()) return {};
  }
  return IoResult::of(wait.cancelled ? waiter.note_cancellation() : outcome);
}

// A plain thread polls for itself. It still joins the list, so that a close can wake it. It holds
// no use, since it may run fibers meanwhile that wait for the uses to end.
[[gnu::noinline]] IoResult park_thread(Waiter& waiter, FdWait& wait, TimePoint until) {
  PollSet polled;
  return prepare_and_park(waiter, wait, until, &polled);
}

}  // namespace

IoResult poll_now(pollfd& polled) {
  for (;;) {
    const IoResult result = IoResult::from_syscall(kernel->poll(&polled, 1, 0));
    if (result.error != EINTR) return result;
  }
}

IoResult probe(int fd, Direction direction) {
  pollfd polled = poll_entry(fd, direction);
  if (const IoResult result = poll_now(polled); !result.ok()) return result;
  if ((polled.revents & POLLNVAL) != 0) return kNotOpen;
  return polled.revents != 0 ? IoResult() : kWouldBlock;
}

// The choice is the worker that the policy names for the descriptor, if any. Otherwise it is the
// fiber's own, unless the fiber may move anyway and another worker is watching already.
Poller* poller_for(Waiter& waiter, const FdRef& ref) {
  const FiberState* fiber = FiberState::of(waiter);
  if (fiber == nullptr) return nullptr;
  Reactor& own = fiber->host().reactor();
  RuntimeState& runtime = RuntimeState::of(fiber->host());
  if (runtime.worker_count() == 1 || fiber->pin() != kNoWorker) return &own;
  if (Worker* owner = runtime.owner_of(ref.fd)) return &owner->reactor();
  // A one-shot registration is made again for each wait, so sharing one would save no syscall.
  if (runtime.dispatcher().moves_fibers() && ref.context->is_edge_triggered()) {
    for (const FdContext::Registration& each : ref.context->registrations()) {
      if (static_cast<Reactor*>(each.poller)->can_stand_in_for(own)) return each.poller;
    }
  }
  return &own;
}

IoResult park_on(Waiter& waiter, FdWait& wait, TimePoint until) {
  if (FiberState::of(waiter) == nullptr) return park_thread(waiter, wait, until);
  return prepare_and_park(waiter, wait, until, nullptr);
}

IoResult watch_until_ready(FdRef ref, Direction direction) {
  FdOperation operation(Waiter::current(), ref, direction);
  operation.wait().is_consumer = false;
  const IoResult started = operation.cancellation_point();
  return started.ok() ? operation.retry([&] { return probe(ref.fd, direction); }) : started;
}

// No other thread can reap a ring, so a wait there would tie the fiber to a worker that may get
// stuck. An operation on a file ends soon, and has no other way to be asynchronous.
bool FdOperation::should_avoid_ring(const FiberState& fiber) const {
  return fiber.pin() == kNoWorker && RuntimeState::of(fiber.host()).owner_of(ref().fd) == nullptr;
}

IoResult FdOperation::park() {
  // A stream of events that others consume must not keep outrunning the deadline's timer.
  if (std::exchange(has_parked_, true)) {
    if (const Outcome late = waiter_.interruption(); late != Outcome::ok) return IoResult::of(late);
  }
  return park_on(waiter_, wait_);
}

// ring.h explains why the fiber stays until the completion, whatever else happens.
IoResult FdOperation::submit_to(Ring& ring, const Request& request) {
  FdContext* context = ref().context;
  if (context == nullptr) return kNotOpen;
  const ParkOptions options = {awaited_by(wait_)};
  RingOperation operation(waiter_, ring, ref(), wait_.direction, request);
  SpinGuard guard(context->lock());
  if (wait_.was_cancelled()) return IoResult::of(waiter_.note_cancellation());
  if (!context->begin(operation)) return kNotOpen;
  waiter_.open_wait(Interruptible::yes);
  guard.unlock();
  ring.submit(operation);

  const Outcome outcome = waiter_.park(options);
  if (outcome != Outcome::ok) [[unlikely]] {
    SpinGuard again(context->lock());
    if (!operation.done) {
      ring.cancel(operation);
      waiter_.open_wait(Interruptible::no);
      again.unlock();
      waiter_.park(options);
    }
  }
  const int error = operation.result.error;
  const bool is_unfinished = error == ECANCELED || error == EINTR || error == EAGAIN ||
                             error == EINPROGRESS || error == EALREADY;
  if (!is_unfinished) return operation.result;
  // After a close or a cancel_event, the caller's next step reports that.
  return outcome != Outcome::ok ? IoResult::of(outcome) : kWouldBlock;
}

}  // namespace fiberio::detail
