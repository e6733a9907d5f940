#include "hooks/threads/parking_lot.h"

#include <pthread.h>

#include <cerrno>
#include <memory>
#include <new>
#include <optional>

#include "hooks/caller.h"
#include "hooks/threads/cancellation.h"
#include "hooks/tie.h"

namespace fiberio::detail::hooks {
namespace {

struct ParkedFiber : WaitNode {
  ParkedFiber(FiberState& fiber, const void* at) : WaitNode(fiber), address(at) {}

  const void* address;
};

}  // namespace

Outcome ParkingLot::park(FiberState& fiber, const void* address, TimePoint end,
                         absl::FunctionRef<bool()> should_park) {
  const int callers_errno = errno;
  Outcome outcome = Outcome::ok;
  {
    const Tie tie;
    std::optional<ShieldExceptFromCancel> shield;
    if (ShieldExceptFromCancel::request_deadline() != nullptr) shield.emplace();
    Bucket& bucket = bucket_for(address);
    ParkedFiber parked(fiber, address);
    SpinGuard guard(bucket.lock);
    if (bucket.list == nullptr) bucket.list = new (bucket.storage.data()) WaitList;
    bucket.waiters.fetch_add(1, std::memory_order_relaxed);
    fence();
    if (should_park()) {
      outcome =
          fiber.wait_in(*bucket.list, parked, guard, {.awaited = {what_, address}, .until = end},
                        shield ? Interruptible::yes : Interruptible::no);
    } else {
      guard.unlock();
    }
    bucket.waiters.fetch_sub(1, std::memory_order_relaxed);
  }
  errno = callers_errno;
  return outcome;
}

[[gnu::noinline]] void ParkingLot::unpark(Bucket& bucket, const void* address, bool all) {
  if (!has_runtime_in_this_process()) return;
  WakeList chosen;
  const SpinGuard guard(bucket.lock);
  if (bucket.list == nullptr) return;
  WaitNodeList& waiters = bucket.list->waiters();
  for (auto next = waiters.begin(); next != waiters.end();) {
    auto& parked = static_cast<ParkedFiber&>(*next++);
    if ((address != nullptr && parked.address != address) || !bucket.list->choose(parked)) continue;
    chosen.add(parked);
    if (!all) return;
  }
}

void ParkingLot::unpark_everyone() {
  for (Bucket& bucket : buckets_) {
    if (bucket.waiters.load() != 0) unpark(bucket, nullptr, true);
  }
}

void ParkingLot::clear_after_forks() {
  pthread_atfork(nullptr, nullptr, [] {
    for (ParkingLot* lot : {&condition_waiters, &semaphore_waiters, &future_waiters}) {
      for (Bucket& bucket : lot->buckets_) {
        if (bucket.waiters.load() != 0 || bucket.lock.is_locked()) std::construct_at(&bucket);
      }
    }
  });
}

}  // namespace fiberio::detail::hooks
