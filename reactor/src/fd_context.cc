#include <sys/epoll.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <new>

#include <fiberio/reactor/detail/fd_arena.h>
#include <fiberio/reactor/detail/fd_context.h>
#include <fiberio/reactor/detail/reactor.h>

namespace fiberio::detail {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

constexpr std::uint32_t kFailure = EPOLLERR | EPOLLHUP;
constexpr std::uint32_t kReadEdges = EPOLLIN | EPOLLRDHUP | EPOLLPRI;
constexpr std::uint32_t kIrregular = kFailure | EPOLLRDHUP | EPOLLPRI;

void cancel_those(WaitNodeList& operations, auto is_chosen) {
  for (WaitNode& each : operations) {
    auto& operation = static_cast<Operation&>(each);
    if (is_chosen(operation)) operation.ring.cancel(operation);
  }
}

}  // namespace

FdRef FdContext::open(int fd, std::uint32_t generation, bool owned) {
  const SpinGuard guard(lock_);
  fd_ = fd;
  owned_ = owned;
  watchers_ = 0;
  forks_before_ = forks.load();
  write_turn_.taken = false;
  write_turn_.last_write = WriteTurn::LastWrite::none;
  wrote_last = false;
  peer_has_ended = false;
  failure_.store(0, std::memory_order_release);
  irregular_.store(false, kRelaxed);
  owed_error.store(0, kRelaxed);
  drained_at_.store(edges(Direction::read) - 1, kRelaxed);
  state_.store(std::uint64_t{generation} << 32, std::memory_order_release);
  return {.context = this, .generation = generation, .fd = fd};
}

void FdContext::close(std::uint32_t generation) { retire(generation, false); }

bool FdContext::release(std::uint32_t generation) { return retire(generation, true); }

bool FdContext::retire(std::uint32_t generation, bool keep_open) {
  WakeList chosen;  // Woken last, so that they usually find the number closed.
  const FdUse use({.context = this, .generation = generation});
  if (!use) return false;
  SpinGuard guard(lock_);
  if (!is_open(generation)) return false;
  if (keep_open) owned_ = false;
  state_.fetch_or(kClosed, kRelaxed);
  // Closing alone would leave the registrations behind if the file has a duplicate.
  register_afresh(chosen);
  for (Side& each : sides_) each.event = nullptr;
  write_turn_.waiters.choose_all(chosen);

  // The peer sees no end while an operation is in flight.
  Ring* own_ring = nullptr;
  cancel_those(operations_, [&](const Operation& each) {
    if (each.request.is_for_file()) return false;
    if (each.ring.is_this_threads()) own_ring = &each.ring;
    return true;
  });
  guard.unlock();
  if (own_ring != nullptr) own_ring->settle();
  return true;
}

void FdContext::complete(Operation& operation, int result) {
  const bool is_for_file = operation.request.is_for_file();
  SpinGuard guard(lock_);
  if (operation.cancelling) operation.ring.forget_cancellation(operation);
  operations_.erase(operations_.iterator_to(operation));
  if (result < 0) [[unlikely]] {
    note_error(-result);
  }
  operation.result = result;
  operation.done = true;
  // This fails if the fiber has been interrupted, and is on its way to the lock.
  const bool claimed = operation.runnable->wait_word().claim();
  const Wakeup wakeup = {.reason = Wakeup::Reason::io, .fd = fd_};
  guard.unlock();
  end_use();
  // Any worker's ring serves a file, so a policy has no reason to gather its users.
  if (claimed) operation.wake(is_for_file ? Wakeup() : wakeup);
}

void FdContext::register_afresh(WakeList& chosen) {
  for (const Registration& registration : registrations_) registration.reactor->unwatch(fd_);
  registrations_.clear();
  for (Side& each : sides_) each.waiters.choose_all(chosen);
}

void FdContext::count_watcher(int change, WakeList& chosen) {
  watchers_ += change;
  // Each time, since the number may have changed hands just before the last watcher left.
  if (!owned_) register_afresh(chosen);
}

bool FdContext::cancel_waiters(Direction direction, WakeList& chosen) {
  Side& cancelled = side(direction);
  cancelled.cancellations.store(cancellations(direction) + 1, kRelaxed);
  bool any = false;
  const auto cancel_all_in = [&](WaitList& list) {
    while (auto* wait_node = static_cast<FdWaitNode*>(list.choose_one())) {
      wait_node->cancelled = true;
      any |= !wait_node->is_trigger;
      chosen.add(*wait_node);
    }
  };
  cancel_all_in(cancelled.waiters);
  if (direction == Direction::write) cancel_all_in(write_turn_.waiters);
  cancel_those(operations_, [&](const Operation& each) {
    any |= each.direction == direction && !each.cancelling;
    return each.direction == direction;
  });
  return any;
}

void FdContext::dispose() {
  tsan_acquire(&state_);
  WakeList chosen;
  if (owned_) {
    libc.close(fd_);
  } else {
    const SpinGuard guard(lock_);
    releasers_.choose_all(chosen);
  }
  FdArena::instance().recycle(*this);
}

void FdContext::notify(std::uint32_t generation, std::uint32_t events) {
  SpinGuard guard(lock_);
  if (!is_open(generation)) return;
  WakeList chosen({.reason = Wakeup::Reason::io, .fd = fd_});
  const auto report = [&](Side& ready) {
    ready.edges.store(ready.edges.load(kRelaxed) + 1, std::memory_order_release);
    ready.waiters.choose_all(chosen);
  };
  if ((events & kIrregular) != 0) irregular_.store(true, kRelaxed);
  // Any event spends a one-shot registration, so then both directions must register again.
  const bool both = !is_edge_triggered() || (events & kFailure) != 0;
  if (both || (events & kReadEdges) != 0) report(side(Direction::read));
  if (both || (events & EPOLLOUT) != 0) report(side(Direction::write));
  guard.unlock();
}

bool FdContext::forget_other_threads() {
  // Any of these may have been half-way through a change, so none is read.
  std::construct_at(&lock_);
  for (Side& each : sides_) std::construct_at(&each);
  std::construct_at(&write_turn_.waiters);
  write_turn_.taken = false;
  // What the parent wrote is the parent's to deliver.
  if (write_turn_.last_write != WriteTurn::LastWrite::torn) {
    write_turn_.last_write = WriteTurn::LastWrite::none;
  }
  std::construct_at(&operations_);
  std::construct_at(&releasers_);
  std::construct_at(&registrations_);
  watchers_ = 0;
  drained_at_.store(edges(Direction::read) - 1, kRelaxed);
  const auto former = static_cast<std::uint32_t>(state_.fetch_and(~(kClosed - 1), kRelaxed));
  if (former > kClosed && owned_) libc.close(fd_);  // It was left to the last of those uses.
  return former < kClosed;
}

void FdContext::forget(const Reactor& reactor) {
  const SpinGuard guard(lock_);
  const auto* found = std::ranges::find(registrations_, &reactor, &Registration::reactor);
  if (found != registrations_.end()) registrations_.erase(found);
}

Reactor& FdContext::watcher_near(Reactor& preferred) const {
  if (!is_edge_triggered()) return preferred;  // Staying would save no syscall.
  for (const Registration& registration : registrations_) {
    if (registration.reactor->can_stand_in_for(preferred)) return *registration.reactor;
  }
  return preferred;
}

int FdContext::watch(Direction direction, Reactor& reactor) {
  // A watcher needs its registration between waits too: a new one would report old news as an edge.
  const bool is_sole = registrations_.size() == 1 && registrations_.front().reactor == &reactor;
  if (!is_sole && watchers_ == 0) [[unlikely]] {
    leave_unneeded_reactors(reactor);
  }
  auto* found = std::ranges::find(registrations_, &reactor, &Registration::reactor);
  const bool known = found != registrations_.end();

  std::uint32_t events = 0;
  if (is_edge_triggered()) {
    events = EPOLLET | (direction == Direction::read ? kReadEdges : std::uint32_t{EPOLLOUT});
    if (known && (found->events & events) == events) return 0;
    if (known) events |= found->events;
  } else {
    events = EPOLLONESHOT;
    if (direction == Direction::read || !waiters(Direction::read).empty()) events |= EPOLLIN;
    if (direction == Direction::write || !waiters(Direction::write).empty()) events |= EPOLLOUT;
  }

  try {
    if (!known) registrations_.reserve(registrations_.size() + 1);
  } catch (const std::bad_alloc&) {
    return ENOMEM;
  }
  if (const int error = reactor.watch(fd_, generation(), events, known)) return error;
  if (known) {
    found->events = events;
  } else {
    registrations_.push_back({.reactor = &reactor, .events = events});
  }
  return 0;
}

void FdContext::leave_unneeded_reactors(const Reactor& except) {
  const auto is_needed = [&](const Reactor* reactor) {
    return reactor == &except || std::ranges::any_of(sides_, [&](const Side& each) {
             return std::ranges::any_of(each.waiters.waiters(), [&](const WaitNode& wait_node) {
               return static_cast<const FdWaitNode&>(wait_node).reactor == reactor;
             });
           });
  };
  for (auto* registration = registrations_.begin(); registration != registrations_.end();) {
    if (is_needed(registration->reactor)) {
      ++registration;
    } else {
      registration->reactor->unwatch(fd_);
      registration = registrations_.erase(registration);
    }
  }
}

}  // namespace fiberio::detail
