#include <absl/container/inlined_vector.h>

#include "hooks/fd/multiplex.h"
#include "hooks/real.h"

namespace fiberio::detail::hooks {
namespace {

[[gnu::noinline]] int poll_on(FiberState& fiber, pollfd* entries, nfds_t count,
                              std::chrono::nanoseconds timeout, const sigset_t* mask) {
  Call call(fiber);
  IoResult result = IoResult::from_syscall(real::ppoll(entries, count, &kAtOnce, mask));
  if (!has_answer(result, mask) && timeout.count() > 0) {
    absl::InlinedVector<pollfd, 8> own(entries, entries + count);
    result = wait_for_any(fiber, own, end_of(timeout), mask,
                          [&] { return real::ppoll(own.data(), count, &kAtOnce, mask); });
    for (nfds_t i = 0; i < count; ++i) entries[i].revents = own[i].revents;
  }
  return static_cast<int>(call.finish(result));
}

[[gnu::noinline]] int epoll_wait_on(FiberState& fiber, int set, epoll_event* events, int capacity,
                                    std::chrono::nanoseconds timeout, const sigset_t* mask) {
  Call call(fiber);
  pollfd entry = {.fd = set, .events = POLLIN, .revents = 0};
  const auto look = [&] {
    const int found = real::epoll_wait(entry.fd, events, capacity, 0);
    // With no time to wait, epoll_pwait would let no signal in.
    if (found != 0 || mask == nullptr || timeout.count() == 0) return found;
    return real::ppoll(nullptr, 0, &kAtOnce, mask);
  };
  IoResult result = IoResult::from_syscall(look());
  if (!has_answer(result, mask) && timeout.count() > 0) {
    result = wait_for_any(fiber, {&entry, 1}, end_of(timeout), mask, look);
  }
  return static_cast<int>(call.finish(result));
}

}  // namespace

FIBERIO_HOOK(int, poll, pollfd* entries, nfds_t count, int timeout) {
  const HookedFiber fiber;
  if (!fiber) return real::poll(entries, count, timeout);
  return poll_on(*fiber, entries, count, timeout_of(timeout), nullptr);
}

FIBERIO_HOOK(int, ppoll, pollfd* entries, nfds_t count, const timespec* timeout,
             const sigset_t* mask) {
  const HookedFiber fiber;
  if (!fiber || !is_acceptable(timeout)) return real::ppoll(entries, count, timeout, mask);
  return poll_on(*fiber, entries, count, timeout_of(timeout), mask);
}

FIBERIO_EXPORT(int, __poll_chk, pollfd* entries, nfds_t count, int timeout, size_t room) {
  if (count > room / sizeof(pollfd)) __chk_fail();
  return hook_poll(entries, count, timeout);
}

FIBERIO_EXPORT(int, __ppoll_chk, pollfd* entries, nfds_t count, const timespec* timeout,
               const sigset_t* mask, size_t room) {
  if (count > room / sizeof(pollfd)) __chk_fail();
  return hook_ppoll(entries, count, timeout, mask);
}

FIBERIO_HOOK(int, epoll_wait, int set, epoll_event* events, int capacity, int timeout) {
  const HookedFiber fiber;
  if (!fiber) return real::epoll_wait(set, events, capacity, timeout);
  return epoll_wait_on(*fiber, set, events, capacity, timeout_of(timeout), nullptr);
}

FIBERIO_HOOK(int, epoll_pwait, int set, epoll_event* events, int capacity, int timeout,
             const sigset_t* mask) {
  const HookedFiber fiber;
  if (!fiber) return real::epoll_pwait(set, events, capacity, timeout, mask);
  return epoll_wait_on(*fiber, set, events, capacity, timeout_of(timeout), mask);
}

FIBERIO_HOOK(int, epoll_pwait2, int set, epoll_event* events, int capacity, const timespec* timeout,
             const sigset_t* mask) {
  const HookedFiber fiber;
  if (!fiber || !is_acceptable(timeout)) {
    return real::epoll_pwait2(set, events, capacity, timeout, mask);
  }
  return epoll_wait_on(*fiber, set, events, capacity, timeout_of(timeout), mask);
}

}  // namespace fiberio::detail::hooks
