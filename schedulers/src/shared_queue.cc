#include <algorithm>
#include <mutex>

#include <fiberio/schedulers/shared_queue.h>

namespace fiberio {
namespace {

constexpr std::size_t kLargestTheft = 256;  // Bounds how long the victim is locked out.
constexpr std::size_t kLongQueue = 32;

}  // namespace

inline void SharedQueue::link(Runnable& fiber) {
  const std::uint64_t ticket = next_ticket();
  next_ticket_.store(ticket + 1, std::memory_order_relaxed);
  if (detail::is_empty(fibers_)) front_ticket_.store(ticket, std::memory_order_relaxed);
  fiber.ticket_ = ticket;
  fiber.queue_.store(this, std::memory_order_relaxed);
  fibers_.push_back(fiber);
  size_.store(size() + 1, std::memory_order_relaxed);
}

inline void SharedQueue::unlink(Runnable& fiber) {
  fibers_.erase(fibers_.iterator_to(fiber));
  fiber.queue_.store(nullptr, std::memory_order_relaxed);
  front_ticket_.store(detail::is_empty(fibers_) ? kNoTicket : fibers_.front().ticket_,
                      std::memory_order_relaxed);
  size_.store(size() - 1, std::memory_order_relaxed);
}

void SharedQueue::push(Runnable& fiber) {
  const detail::SpinGuard guard(lock_);
  link(fiber);
}

Runnable* SharedQueue::pop() {
  if (empty()) return nullptr;
  const detail::SpinGuard guard(lock_);
  if (detail::is_empty(fibers_)) return nullptr;
  Runnable& fiber = fibers_.front();
  unlink(fiber);
  if (!detail::is_empty(fibers_)) fibers_.front().prefetch();
  return &fiber;
}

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

bool SharedQueue::withdraw(Runnable& fiber) {
  SharedQueue* queue = fiber.queue_.load(std::memory_order_relaxed);
  if (queue == nullptr) return false;
  const detail::SpinGuard guard(queue->lock_);
  if (fiber.queue_.load(std::memory_order_relaxed) != queue || fiber.started()) return false;
  if (&fiber == &queue->fibers_.front() && queue->size() > kLongQueue) return false;
  queue->unlink(fiber);
  return true;
}

}  // namespace fiberio
