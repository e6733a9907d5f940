#include "io/edge_wait.h"

#include <utility>

#include "runtime/runtime_state.h"
#include "wait/poll_set.h"

namespace fiberio::detail {
namespace {

// The worker that the policy names for the descriptor, if any. Otherwise the fiber's own, unless it
// may move anyway and another is watching already. Needs the context's lock.
Reactor& reactor_for(FiberState& fiber, FdRef ref) {
  Worker& host = fiber.host();
  RuntimeState& runtime = RuntimeState::of(host);
  if (runtime.worker_count() == 1 || fiber.pin() != kNoWorker) return host.reactor();

  if (Worker* owner = runtime.owner_of(ref.fd)) return owner->reactor();
  const bool may_move = runtime.dispatcher().policy().moves_fibers();
  return may_move ? ref.context->watcher_near(host.reactor()) : host.reactor();
}

}  // namespace

int poll_now(pollfd& polled) {
  while (libc.poll(&polled, 1, 0) < 0) {
    if (const int error = last_error(); error != EINTR) return error;
  }
  return 0;
}

[[gnu::noinline]] int probe(int fd, Direction direction) {
  pollfd polled = poll_entry(fd, direction);
  if (poll_now(polled) != 0) return -1;
  if (polled.revents != 0 && (polled.revents & POLLNVAL) == 0) return 0;
  errno = polled.revents == 0 ? EAGAIN : EBADF;
  return -1;
}

int probe_locked(FdRef ref, Direction direction) {
  if (ref.context == nullptr || !ref.context->is_open(ref.generation)) return EBADF;
  return probe(ref.fd, direction) == 0 ? 0 : last_error();
}

int watch(FiberState& fiber, FdRef ref, Direction direction, FdWaitNode& wait_node) {
  wait_node.reactor = &reactor_for(fiber, ref);
  return ref.context->watch(direction, *wait_node.reactor);
}

IoResult EdgeWait::wait(std::uint32_t edges) {
  // A stream of edges that others consume must not keep outrunning the deadline's timer.
  if (std::exchange(has_waited_, true)) {
    if (const Outcome late = waiter_.interruption(); late != Outcome::ok) return IoResult::of(late);
  }
  FiberState* fiber = FiberState::of(waiter_);
  if (fiber == nullptr) return wait_on_thread();

  SpinGuard guard(ref_.context->lock());
  if (!ref_.context->is_open(ref_.generation)) return IoResult::failure(EBADF);
  if (was_cancelled()) return IoResult::of(waiter_.note_cancellation());
  if (ref_.context->edges(direction_) != edges) return {};
  FdWaitNode wait_node(waiter_);
  if (const int error = watch(*fiber, ref_, direction_, wait_node)) return IoResult::failure(error);
  return wait_in_list(wait_node, guard, {});
}

// Ring explains why the fiber stays until the completion, whatever else happens.
IoResult EdgeWait::submit_to_ring(const Request& request) {
  if (ref_.context == nullptr) return IoResult::failure(EBADF);
  const ParkOptions options = {awaited_on(ref_, direction_)};
  Operation operation(waiter_, *FiberState::of(waiter_)->host().reactor().ring(), ref_, direction_,
                      request);
  SpinGuard guard(ref_.context->lock());
  if (was_cancelled()) return IoResult::of(waiter_.note_cancellation());
  if (!ref_.context->begin(operation)) return IoResult::failure(EBADF);
  waiter_.open_wait(Interruptible::yes);
  guard.unlock();
  operation.ring.submit(operation);

  const Outcome outcome = waiter_.park(options);
  if (outcome != Outcome::ok) [[unlikely]] {
    guard.lock();
    if (!operation.done) {
      operation.ring.cancel(operation);
      waiter_.open_wait(Interruptible::no);
      guard.unlock();
      waiter_.park(options);
    }
  }
  if (operation.result >= 0) return {.value = static_cast<std::size_t>(operation.result)};
  const int error = -operation.result;
  const bool is_unfinished = error == ECANCELED || error == EINTR || error == EAGAIN ||
                             error == EINPROGRESS || error == EALREADY;
  if (!is_unfinished) return IoResult::failure(error);
  // After a close or cancel_event, the caller's next step says so.
  return outcome != Outcome::ok ? IoResult::of(outcome) : IoResult::failure(EAGAIN);
}

// A plain thread polls for itself. It joins the list so that close can wake it, and holds no use:
// it may run fibers meanwhile that wait for uses to end.
[[gnu::noinline]] IoResult EdgeWait::wait_on_thread() {
  PollSet polled;
  SpinGuard guard(ref_.context->lock());
  if (!ref_.context->is_open(ref_.generation)) return IoResult::failure(EBADF);
  if (was_cancelled()) return IoResult::of(waiter_.note_cancellation());
  if (const int error = polled.add(poll_entry(ref_.fd, direction_))) {
    return IoResult::failure(error);
  }
  FdWaitNode wait_node(waiter_);
  return wait_in_list(wait_node, guard, polled.entries());
}

inline IoResult EdgeWait::wait_in_list(FdWaitNode& wait_node, SpinGuard& guard,
                                       std::span<pollfd> polled) {
  const Outcome outcome =
      waiter_.wait_in(ref_.context->waiters(direction_), wait_node, guard,
                      {.awaited = awaited_on(ref_, direction_), .polled = polled});
  return IoResult::of(wait_node.cancelled ? waiter_.note_cancellation() : outcome);
}

}  // namespace fiberio::detail
