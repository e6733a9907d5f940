#include <algorithm>
#include <array>

#include "hooks/poll/multiplex.h"
#include "hooks/real.h"

namespace fiberio::detail::hooks {
namespace {

// Its one entry is the set.
class EpollQuery final : public Query {
 public:
  EpollQuery(epoll_event* events, int capacity, const sigset_t* mask)
      : Query(mask), events_(events), capacity_(capacity) {}

  int look(std::span<pollfd> entries) override {
    const int found = real::epoll_wait(entries.front().fd, events_, capacity_, 0);
    // With no time to wait, epoll_pwait would let no signal in.
    return found != 0 || mask() == nullptr ? found : Query::look({});
  }

  // The thread may be cancelled before it sees the count. But every event that the kernel hands
  // over has some bit set, so those can be counted afterwards.
  void block(std::span<pollfd> entries) override {
    const int room = std::min(capacity_, static_cast<int>(taken_.size()));
    real::epoll_wait(entries.front().fd, taken_.data(), room, -1);
  }

  int collect(std::span<const pollfd> /*entries*/) override {
    int count = 0;
    for (const epoll_event& event : taken_) {
      if (event.events != 0) events_[count++] = event;
    }
    return count;
  }

 private:
  epoll_event* const events_;
  const int capacity_;
  std::array<epoll_event, 16> taken_ = {};
};

[[gnu::noinline]] int epoll_wait_on(FiberState& fiber, int set, epoll_event* events, int capacity,
                                    std::chrono::nanoseconds timeout, const sigset_t* mask) {
  return static_cast<int>(Call::make(fiber, [&](Call& call) {
    pollfd entry = {.fd = set, .events = POLLIN, .revents = 0};
    return EpollQuery(events, capacity, timeout.count() != 0 ? mask : nullptr)
        .run(call, {&entry, 1}, timeout);
  }));
}

}  // namespace

FIBERIO_WORKER_HOOK(int, epoll_wait, (set, events, capacity, timeout), int set, epoll_event* events,
                    int capacity, int timeout) {
  const HookedFiber fiber;
  if (!fiber) return real::epoll_wait(set, events, capacity, timeout);
  return epoll_wait_on(*fiber, set, events, capacity, timeout_of(timeout), nullptr);
}

FIBERIO_WORKER_HOOK(int, epoll_pwait, (set, events, capacity, timeout, mask), int set,
                    epoll_event* events, int capacity, int timeout, const sigset_t* mask) {
  const HookedFiber fiber;
  if (!fiber) return real::epoll_pwait(set, events, capacity, timeout, mask);
  return epoll_wait_on(*fiber, set, events, capacity, timeout_of(timeout), mask);
}

FIBERIO_WORKER_HOOK(int, epoll_pwait2, (set, events, capacity, timeout, mask), int set,
                    epoll_event* events, int capacity, const timespec* timeout,
                    const sigset_t* mask) {
  const HookedFiber fiber;
  if (!fiber || !is_acceptable(timeout)) {
    return real::epoll_pwait2(set, events, capacity, timeout, mask);
  }
  return epoll_wait_on(*fiber, set, events, capacity, timeout_of(timeout), mask);
}

}  // namespace fiberio::detail::hooks
