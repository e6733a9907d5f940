#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <cerrno>
#include <span>
#include <system_error>
#include <utility>

#include <fiberio/reactor/detail/fd_arena.h>
#include <fiberio/reactor/detail/libc.h>
#include <fiberio/reactor/detail/reactor.h>
#include <fiberio/reactor/detail/timespec.h>
#include <fiberio/schedulers/detail/fatal.h>

namespace fiberio::detail {
namespace {

// An event's payload is a descriptor and its generation. No FdContext has generation 0.
constexpr std::uint32_t kOwnDescriptor = 0;

UniqueFd created(int fd, const char* call) {
  if (fd < 0) throw std::system_error(errno, std::generic_category(), call);
  return UniqueFd(fd);
}

// These calls fail only if the program has closed the reactor's descriptors.
[[noreturn]] void broken(const char* call) {
  fatal(std::system_error(errno, std::generic_category(), call).what());
}

}  // namespace

Reactor::Reactor(const Dispatcher* dispatcher, bool always_driven)
    : dispatcher_(dispatcher),
      always_driven_(always_driven),
      epoll_(created(epoll_create1(EPOLL_CLOEXEC), "epoll_create1")),
      tickle_(created(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")),
      alarm_(
          created(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), "timerfd_create")) {
  add_own(tickle_.get(), 0);
  add_own(alarm_.get(), 0);
}

Reactor::~Reactor() { FdArena::forget(*this); }

void Reactor::add_bell(int fd) {
  add_own(fd, EPOLLEXCLUSIVE);
  bell_ = fd;
}

void Reactor::add_own(int fd, std::uint32_t events) {
  if (const int error = watch(fd, kOwnDescriptor, EPOLLIN | EPOLLET | events, false)) {
    throw std::system_error(error, std::generic_category(), "epoll_ctl");
  }
}

void Reactor::collect(bool block) {
  ring_ != nullptr ? ring_->enter(block) : collect_from(*this, block);
}

void Reactor::collect_from(const Reactor& source, bool block) {
  collected_ = libc.epoll_wait(source.epoll_fd(), events_.data(), static_cast<int>(events_.size()),
                               block ? -1 : 0);
  if (collected_ >= 0) return;
  if (errno != EINTR) broken("epoll_wait");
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
  // It may have gone to sleep since it was found stuck, and that was its tickle or its alarm.
  if (delivered.events != collected) other.tickle();
  return delivered;
}

Reactor::Delivered Reactor::deliver_collected() {
  Delivered delivered;
  for (const epoll_event& event : std::span(events_).first(std::exchange(collected_, 0))) {
    const auto ready_fd = static_cast<int>(static_cast<std::uint32_t>(event.data.u64));
    const auto generation = static_cast<std::uint32_t>(event.data.u64 >> 32);
    if (generation == kOwnDescriptor) {
      delivered.bell_rang |= ready_fd == bell_;
      continue;
    }
    ++delivered.events;
    if (FdContext* context = FdArena::find(ready_fd)) context->notify(generation, event.events);
  }
  return delivered;
}

void Reactor::set_alarm(TimePoint time) {
  // Postponing is left to the alarm that is already set: one early wakeup is cheaper than a
  // syscall each time a Timeout ends in good time.
  const bool clear = time == TimePoint::max();
  if (clear ? alarm_time_ == time : alarm_time_ <= time) return;

  itimerspec setting = {};
  if (!clear)
    setting.it_value = to_timespec(std::max(time.time_since_epoch(), TimePoint::duration(1)));
  if (timerfd_settime(alarm_.get(), TFD_TIMER_ABSTIME, &setting, nullptr) != 0) {
    broken("timerfd_settime");
  }
  alarm_time_ = time;
}

void Reactor::tickle() {
  if (is_inherited()) return;
  const std::uint64_t one = 1;
  if (libc.write(tickle_.get(), &one, sizeof one) < 0) broken("write to the eventfd");
}

int Reactor::watch(int fd, std::uint32_t generation, std::uint32_t events, bool known) {
  epoll_event event = {.events = events,
                       .data = {.u64 = (std::uint64_t{generation} << 32) | unsigned(fd)}};
  const auto control = [&](bool modify) {
    return epoll_ctl(epoll_.get(), modify ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, fd, &event) == 0 ? 0
                                                                                            : errno;
  };
  const int error = control(known);
  return error == (known ? ENOENT : EEXIST) ? control(!known) : error;
}

void Reactor::unwatch(int fd) {
  // It fails if a bare descriptor was closed unseen, and then there is nothing to remove.
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
}

}  // namespace fiberio::detail
