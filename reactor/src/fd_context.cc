#include <fcntl.h>
#include <sys/epoll.h>

#include <algorithm>
#include <new>
#include <utility>

#include <fiberio/reactor/detail/fd_context.h>
#include <fiberio/reactor/detail/request.h>
#include <fiberio/reactor/detail/ring.h>

namespace fiberio::detail {
namespace {

constexpr std::uint32_t kFailure = EPOLLERR | EPOLLHUP;
constexpr std::uint32_t kReadEvents = EPOLLIN | EPOLLRDHUP | EPOLLPRI;
constexpr int kMostUnheededEvents = 3;

std::uint32_t events_for(Direction direction, bool lasting) {
  const std::uint32_t input = lasting ? kReadEvents : EPOLLIN;
  return (direction == Direction::read ? input : EPOLLOUT) | (lasting ? EPOLLET : EPOLLONESHOT);
}

bool is_lasting(const FdContext::Registration& registration) {
  return (registration.events & EPOLLET) != 0;
}

}  // namespace

FdRef FdContext::adopt() {
  WakeList chosen;
  const SpinGuard guard(lock_);
  // An open context is about a file that was closed unseen, or about this one while it was bare.
  if (is_open()) mark_closed(chosen);
  releasers_.choose_all(chosen);
  return open(true);
}

FdRef FdContext::borrow() {
  // This acquires what on_open has stored.
  if (const std::uint64_t state = state_.load(std::memory_order_acquire); (state & kClosed) == 0) {
    return {.context = this, .generation = static_cast<std::uint32_t>(state >> 32), .fd = fd_};
  }
  for (Backoff backoff;; backoff.pause()) {
    const SpinGuard guard(lock_);
    if (is_open()) return {.context = this, .generation = generation(), .fd = fd_};
    if (is_vacant()) return kernel->fcntl(fd_, F_GETFD) < 0 ? FdRef{.fd = fd_} : open(false);
    // In these cases the closed file still has the number, and may keep it for long. Otherwise the
    // last syscall is ending, and until it has there is no telling which file has the number.
    if (owned_ || !ring_operations_.empty() || !releasers_.empty()) return {.fd = fd_};
  }
}

bool FdContext::is_owned() {
  const SpinGuard guard(lock_);
  return is_open() && owned_;
}

FdRef FdContext::open(bool owned) {
  const std::uint32_t next = std::max(generation() + 1, 1U);  // 0 is Poller::kOwnDescriptor.
  owned_ = owned;
  watchers_ = 0;
  more_than_data_ = false;
  on_open(next);
  state_.store(std::uint64_t{next} << 32, std::memory_order_release);
  return {.context = this, .generation = next, .fd = fd_};
}

bool FdContext::close(std::uint32_t generation, bool keep_descriptor) {
  WakeList chosen;  // They are woken last, so that they usually find the number closed.
  const FdUse use({.context = this, .generation = generation});
  if (!use) return false;
  SpinGuard guard(lock_);
  if (!is_open(generation)) return false;
  if (keep_descriptor) owned_ = false;
  Ring* own_ring = mark_closed(chosen);
  guard.unlock();
  if (own_ring != nullptr) own_ring->settle();
  return true;
}

Ring* FdContext::mark_closed(WakeList& chosen) {
  state_.fetch_or(kClosed, std::memory_order_relaxed);
  // The kernel would keep the registrations after the close, if the file has a duplicate.
  register_afresh(chosen);
  on_close(chosen);
  // A socket's peer sees no end while an operation is in flight.
  Ring* own_ring = nullptr;
  for (WaitNode& each : ring_operations_) {
    auto& operation = static_cast<RingOperation&>(each);
    if (operation.request.is_for_file()) continue;
    if (operation.ring.is_this_threads()) own_ring = &operation.ring;
    operation.ring.cancel(operation);
  }
  return own_ring;
}

// adopt may start a new generation whenever the lock is free, and this must then leave it alone.
void FdContext::end_last_use(std::uint32_t ended) {
  tsan_acquire(&state_);
  WakeList chosen;
  SpinGuard guard(lock_);
  if (generation() == ended && std::exchange(owned_, false)) {
    guard.unlock();
    kernel->close(fd_);
    guard.lock();
  }
  if (generation() != ended) return;
  state_.store((std::uint64_t{ended} << 32) | kClosed, std::memory_order_release);
  releasers_.choose_all(chosen);
}

void FdContext::notify(std::uint32_t generation, std::uint32_t events) {
  WakeList chosen({.reason = Wakeup::Reason::io, .fd = fd_});
  const SpinGuard guard(lock_);
  if (!is_open(generation)) return;
  const auto report = [&](Side& ready) {
    ready.edges.store(ready.edges.load(std::memory_order_relaxed) + 1, std::memory_order_release);
    ready.waiters.choose_all(chosen);
  };
  if ((events & (kFailure | EPOLLRDHUP | EPOLLPRI)) != 0) more_than_data_ = true;
  // Any event spends a one-shot registration, so then both directions must register again.
  const bool both = (!is_edge_triggered() && has_one_shot()) || (events & kFailure) != 0;
  if (both || (events & kReadEvents) != 0) {
    if (waiters(Direction::read).empty()) [[unlikely]] {
      note_unheeded_input();
    }
    report(side(Direction::read));
  }
  if (both || (events & EPOLLOUT) != 0) report(side(Direction::write));
}

bool FdContext::has_one_shot() const {
  return std::ranges::any_of(registrations_,
                             [](const Registration& each) { return !is_lasting(each); });
}

// Stops epoll from reporting input, after a few events that had no waiter. Input keeps coming while
// a proxy waits for its other side, and each packet would wake the worker.
void FdContext::note_unheeded_input() {
  if (watchers_ > 0 || ++unheeded_events_ != kMostUnheededEvents) return;
  for (Registration& each : registrations_) {
    const std::uint32_t rest = each.events & ~kReadEvents;
    if (rest != each.events && is_lasting(each) &&
        each.poller->watch(fd_, generation(), rest, true).ok()) {
      each.events = rest;
    }
  }
}

void FdContext::complete(RingOperation& operation, IoResult result) {
  const std::uint32_t used = operation.ref.generation;
  // Any worker's ring serves a file, so a policy has no reason to gather the file's users.
  const Wakeup wakeup =
      operation.request.is_for_file() ? Wakeup() : Wakeup{.reason = Wakeup::Reason::io, .fd = fd_};
  SpinGuard guard(lock_);
  if (operation.cancelling) operation.ring.forget_cancellation(operation);
  ring_operations_.erase(ring_operations_.iterator_to(operation));
  if (generation() == used) note_result(operation.request, result);
  operation.result = result;
  operation.done = true;
  // The claim fails if the fiber has been interrupted, and is on its way to the lock.
  const bool claimed = operation.runnable->wait_word().claim();
  guard.unlock();
  end_use(used);
  if (claimed) operation.wake(wakeup);
}

bool cancel_all_in(WaitList& list, WakeList& chosen) {
  bool any = false;
  while (auto* node = static_cast<FdWaitNode*>(list.choose_one())) {
    node->cancelled = true;
    any |= !node->is_callback;
    chosen.add(*node);
  }
  return any;
}

bool FdContext::cancel_waiters(Direction direction, WakeList& chosen) {
  side(direction).cancellations += 1;
  bool any = cancel_all_in(waiters(direction), chosen);
  any |= cancel_all_in(followers(direction), chosen);
  for (WaitNode& each : ring_operations_) {
    auto& operation = static_cast<RingOperation&>(each);
    if (operation.direction != direction) continue;
    any |= !operation.cancelling;
    operation.ring.cancel(operation);
  }
  return any;
}

void FdContext::count_watcher(int change, WakeList& chosen) {
  watchers_ += change;
  // This is needed each time, since the number may have changed hands just before a watcher left.
  if (!owned_) register_afresh(chosen);
}

IoResult FdContext::watch(Direction direction, Poller& poller, Registering& registering) {
  if (direction == Direction::read) unheeded_events_ = 0;
  // A watcher needs its registration between waits too: a new one would report old news as an edge.
  // For the same reason, two callers that wait again must not keep taking away each other's.
  const bool is_sole = registrations_.size() == 1 && registrations_.front().poller == &poller;
  if (!is_sole && watchers_ == 0 && registering != Registering::renewed) [[unlikely]] {
    leave_unneeded_pollers(poller);
  }
  auto* found = std::ranges::find(registrations_, &poller, &Registration::poller);
  const bool known = found != registrations_.end();

  const bool was_lasting = known && is_lasting(*found);
  const bool lasting = is_edge_triggered() || was_lasting || registering != Registering::one_shot;
  std::uint32_t events = events_for(direction, lasting);
  const bool is_vouched_for = is_edge_triggered() || registering == Registering::renewed ||
                              registering == Registering::trust;
  if (is_vouched_for && was_lasting) {
    if ((found->events & events) == events) return {};
    events |= found->events;
  } else {
    for (const Direction each : kDirections) {
      if (!waiters(each).empty()) events |= events_for(each, lasting);
    }
  }

  try {
    if (!known) registrations_.reserve(registrations_.size() + 1);
  } catch (const std::bad_alloc&) {
    return IoResult::failure(ENOMEM);
  }
  const IoResult watched = poller.watch(fd_, generation(), events, known);
  if (!watched.ok()) return watched;
  (known ? *found : registrations_.emplace_back()) = {.poller = &poller, .events = events};
  if (lasting && !is_vouched_for) registering = Registering::renewed;
  return {};
}

void FdContext::register_afresh(WakeList& chosen) {
  for (const Registration& registration : registrations_) registration.poller->unwatch(fd_);
  registrations_.clear();
  for (Side& each : sides_) each.waiters.choose_all(chosen);
  for (WaitList& each : followers_) each.choose_all(chosen);
}

void FdContext::forget(const Poller& poller) {
  const SpinGuard guard(lock_);
  const auto* found = std::ranges::find(registrations_, &poller, &Registration::poller);
  if (found != registrations_.end()) registrations_.erase(found);
}

void FdContext::leave_unneeded_pollers(const Poller& except) {
  const auto leave_if_unneeded = [&](const Registration& registration) {
    if (registration.poller == &except) return false;
    for (const Side& each : sides_) {
      for (const WaitNode& node : each.waiters.waiters()) {
        if (static_cast<const FdWaitNode&>(node).poller == registration.poller) return false;
      }
    }
    registration.poller->unwatch(fd_);
    return true;
  };
  const auto left = std::ranges::remove_if(registrations_, leave_if_unneeded);
  registrations_.erase(left.begin(), left.end());
}

}  // namespace fiberio::detail
