#include <algorithm>
#include <cerrno>
#include <span>
#include <utility>

#include <fiberio/reactor/detail/fd_arena.h>
#include <fiberio/reactor/detail/libc.h>
#include <fiberio/reactor/detail/reactor.h>

#include "syscall_checks.h"

namespace fiberio::detail {

Reactor::Reactor(ReactorGroup& group, const Dispatcher* dispatcher, bool always_driven)
    : Poller(throw_if_failed(epoll_create1(EPOLL_CLOEXEC), "epoll_create1")),
      group_(group),
      dispatcher_(dispatcher),
      always_driven_(always_driven),
      member_(group.add(*this)) {}

Reactor::~Reactor() {
  FdArena::for_each([this](FdContext& context) { context.forget(*this); });
}

// With no operation in flight, waiting in the ring would only add a syscall.
void Reactor::collect(bool block) {
  has_entered_ring_ = ring_ != nullptr && !(always_driven_ && ring_->is_idle());
  if (has_entered_ring_) return ring_->enter(block);
  collected_ = take_events(events_, block);
}

std::span<epoll_event> Reactor::take_events(std::span<epoll_event> room, bool block) const {
  const int count =
      libc.epoll_wait(epoll_fd(), room.data(), static_cast<int>(room.size()), block ? -1 : 0);
  if (count < 0 && errno != EINTR) fatal_syscall(errno, "epoll_wait");
  return room.first(std::max(count, 0));
}

int Reactor::deliver() {
  const Ring::Reaped reaped = has_entered_ring_ ? ring_->reap() : Ring::Reaped();
  if (reaped.epoll_is_ready) collected_ = take_events(events_, false);
  return reaped.operations + deliver(std::exchange(collected_, {})).events;
}

Reactor::Delivered Reactor::deliver_from_afar() {
  decltype(events_) room = {};
  return deliver(take_events(room, false));
}

Reactor::Delivered Reactor::deliver(std::span<const epoll_event> events) {
  Delivered delivered;
  for (const epoll_event& event : events) {
    const auto ready_fd = static_cast<int>(static_cast<std::uint32_t>(event.data.u64));
    const auto generation = static_cast<std::uint32_t>(event.data.u64 >> 32);
    if (generation == kOwnDescriptor) {
      delivered.took_own_event = true;
      continue;
    }
    ++delivered.events;
    if (FdContext* context = FdArena::find(ready_fd)) context->notify(generation, event.events);
  }
  return delivered;
}

}  // namespace fiberio::detail
