#include <algorithm>

#include <fiberio/schedulers/shared_queue.h>

namespace fiberio {
namespace {

constexpr std::size_t kLargestTheft = 256;  // Bounds how long the victim is locked out.

}  // namespace

Runnable* SharedQueue::rotate(Runnable& fiber) {
  if (empty()) return &fiber;
  const detail::SpinGuard guard(lock_);
  if (detail::is_empty(fibers_)) return &fiber;
  link(fiber);
  Runnable& next = fibers_.front();
  unlink(next);
  fibers_.front().prefetch();
  return &next;
}

Runnable* SharedQueue::steal_from(SharedQueue& victim) {
  if (victim.empty()) return nullptr;
  RunQueue stolen;
  {
    const detail::SpinGuard guard(victim.lock_);
    for (auto count = std::min((victim.size() + 1) / 2, kLargestTheft); count > 0; --count) {
      Runnable& fiber = victim.fibers_.front();
      victim.unlink(fiber);
      stolen.push_back(fiber);
    }
  }
  if (stolen.empty()) return nullptr;
  Runnable& first = stolen.front();
  stolen.pop_front();
  const detail::SpinGuard guard(lock_);
  stolen.clear_and_dispose([this](Runnable* fiber) { link(*fiber); });
  return &first;
}

}  // namespace fiberio
