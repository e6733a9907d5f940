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

void Reactor::add_tick(int fd) {
  throw_if_failed(watch(fd, kOwnDescriptor, EPOLLIN | EPOLLET | EPOLLEXCLUSIVE, false),
                  "epoll_ctl");
  tick_fd_ = fd;
}

void Reactor::collect(bool block) {
  ring_ != nullptr ? ring_->enter(block) : collect_from(*this, block);
}

void Reactor::collect_from(const Reactor& source, bool block) {
  collected_ = libc.epoll_wait(source.epoll_fd(), events_.data(), static_cast<int>(events_.size()),
                               block ? -1 : 0);
  if (collected_ >= 0) return;
  if (errno != EINTR) fatal_syscall(errno, "epoll_wait");
  collected_ = 0;
}

Reactor::Delivered Reactor::deliver() {
  if (ring_ == nullptr) return deliver_collected();
  const Ring::Reaped reaped = ring_->reap();
  if (reaped.epoll_is_ready) collect_from(*this, false);
  Delivered delivered = deliver_collected();
  delivered.events += reaped.operations;
  return delivered;
}

Reactor::Delivered Reactor::deliver_for(Reactor& other) {
  collect_from(other, false);
  const int collected = collected_;
  const Delivered delivered = deliver_collected();
  // The other worker may have gone to sleep since it was found stuck, and this may have taken the
  // tickle or alarm that was to wake it.
  if (delivered.events != collected) other.tickle();
  return delivered;
}

Reactor::Delivered Reactor::deliver_collected() {
  Delivered delivered;
  for (const epoll_event& event : std::span(events_).first(std::exchange(collected_, 0))) {
    const auto ready_fd = static_cast<int>(static_cast<std::uint32_t>(event.data.u64));
    const auto generation = static_cast<std::uint32_t>(event.data.u64 >> 32);
    if (generation == kOwnDescriptor) {
      delivered.ticked |= ready_fd == tick_fd_;
      continue;
    }
    ++delivered.events;
    if (FdContext* context = FdArena::find(ready_fd)) context->notify(generation, event.events);
  }
  return delivered;
}

}  // namespace fiberio::detail
