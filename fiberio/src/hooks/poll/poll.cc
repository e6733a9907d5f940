#include <absl/container/inlined_vector.h>

#include "context/slab.h"
#include "hooks/poll/multiplex.h"
#include "hooks/real.h"

namespace fiberio::detail::hooks {
namespace {

bool is_on_stack(const FiberState& fiber, const pollfd* entries, nfds_t count) {
  const auto start = reinterpret_cast<std::uintptr_t>(entries);
  const std::span<std::byte> stack = fiber.stack.slab->extent(fiber.stack);
  const std::uintptr_t offset = start - reinterpret_cast<std::uintptr_t>(stack.data());
  return offset <= stack.size() && count <= (stack.size() - offset) / sizeof(pollfd);
}

[[gnu::noinline]] int poll_on(FiberState& fiber, pollfd* entries, nfds_t count,
                              std::chrono::nanoseconds timeout, const sigset_t* mask) {
  return static_cast<int>(Call::make(fiber, [&](Call& call) {
    PollQuery query(mask);
    // Entries that may not exist are shown to the kernel before they are read.
    if (!is_on_stack(fiber, entries, count)) {
      const IoResult first = query.run(call, {entries, count}, std::chrono::nanoseconds(0));
      if (timeout.count() == 0) return first;
      if (query.is_answer(first)) {
        call.yield_if_due();
        return first;
      }
    }
    absl::InlinedVector<pollfd, 8> own(entries, entries + count);
    const IoResult result = query.run(call, {own.data(), count}, timeout);
    for (nfds_t i = 0; i < count; ++i) entries[i].revents = own[i].revents;
    return result;
  }));
}

}  // namespace

FIBERIO_WORKER_HOOK(int, poll, (entries, count, timeout), pollfd* entries, nfds_t count,
                    int timeout) {
  const HookedFiber fiber;
  if (!fiber) return real::poll(entries, count, timeout);
  return poll_on(*fiber, entries, count, timeout_of(timeout), nullptr);
}

FIBERIO_WORKER_HOOK(int, ppoll, (entries, count, timeout, mask), pollfd* entries, nfds_t count,
                    const timespec* timeout, const sigset_t* mask) {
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

}  // namespace fiberio::detail::hooks
