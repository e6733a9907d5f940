#include "hooks/held_locks.h"

#include <algorithm>
#include <array>
#include <utility>

namespace fiberio::detail::hooks {
namespace {

// The first few locks that the running fiber holds, in the order in which it took them. They serve
// only for reports, so they are kept with the thread and not in every fiber's record. A fiber that
// waits on one of fiberio's own primitives with a lock held may therefore find them overwritten.
struct HeldLock {
  ThreadLock lock;
  const FiberState* holder = nullptr;
};
constinit thread_local std::array<HeldLock, 8> held_locks = {};

std::size_t listed_locks(const FiberState& fiber) {
  return std::min<std::size_t>(fiber.locks_held, held_locks.size());
}

}  // namespace

[[gnu::noinline]] void count_lock(ThreadLock lock) {
  FiberState* fiber = FiberState::running_on(Worker::current_on_entry());
  if (fiber == nullptr) return;
  if (fiber->locks_held < held_locks.size()) held_locks[fiber->locks_held] = {lock, fiber};
  ++fiber->locks_held;
}

[[gnu::noinline]] void count_unlock(const void* address) {
  FiberState* fiber = FiberState::running_on(Worker::current_on_entry());
  if (fiber == nullptr || fiber->locks_held == 0) return;
  // The later locks move down to close the gap.
  HeldLock carried;
  for (std::size_t index = listed_locks(*fiber); index-- > 0;) {
    std::swap(carried, held_locks[index]);
    if (carried.lock.address == address) break;
  }
  --fiber->locks_held;
}

ThreadLock latest_lock(const FiberState& fiber) {
  if (fiber.locks_held == 0) return {};
  const HeldLock& latest = held_locks[listed_locks(fiber) - 1];
  return latest.holder == &fiber ? latest.lock : ThreadLock{.kind = "lock"};
}

}  // namespace fiberio::detail::hooks
