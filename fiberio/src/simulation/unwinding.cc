#include "simulation/unwinding.h"

namespace fiberio::detail {

void visit_fibers(RuntimeState& runtime, absl::FunctionRef<bool(FiberState&)> visit) {
  Registry::Shard& shard = runtime.registry().shards().front();
  const SpinGuard guard(shard.lock);
  for (auto fiber = shard.fibers.rbegin(); fiber != shard.fibers.rend() && visit(*fiber);) ++fiber;
}

FiberState* end_one_wait(RuntimeState& runtime, absl::FunctionRef<bool(FiberState&)> is_eligible) {
  FiberState* victim = nullptr;
  visit_fibers(runtime, [&](FiberState& fiber) {
    const SpinGuard guard(fiber.lock());
    if (!fiber.is_waiting() || !is_eligible(fiber)) return true;
    const bool is_locking = fiber.parked()->awaited.kind == Awaited::Kind::lock;
    if (fiber.is_interruptible() || (victim == nullptr && is_locking)) victim = &fiber;
    return !fiber.is_interruptible();
  });
  if (victim == nullptr || !victim->wait_word().cancel(WaitWord::kUninterruptible)) return nullptr;
  WaitNode(*victim).wake();
  return victim;
}

}  // namespace fiberio::detail
