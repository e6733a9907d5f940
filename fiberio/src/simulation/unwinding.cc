#include "simulation/unwinding.h"

namespace fiberio::detail {

void visit_fibers(RuntimeState& runtime, absl::FunctionRef<bool(FiberState&)> visit) {
  Registry::Shard& shard = runtime.registry().shards().front();
  const SpinGuard guard(shard.lock);
  for (auto fiber = shard.fibers.rbegin(); fiber != shard.fibers.rend() && visit(*fiber);) ++fiber;
}

bool end_wait(FiberState& fiber) {
  if (!fiber.wait_word().cancel(WaitWord::kUninterruptible)) return false;
  WaitNode(fiber).wake();
  return true;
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
  return victim != nullptr && end_wait(*victim) ? victim : nullptr;
}

}  // namespace fiberio::detail
