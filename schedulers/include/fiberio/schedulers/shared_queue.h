#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>

#include <fiberio/schedulers/detail/spin_lock.h>
#include <fiberio/schedulers/runnable.h>

namespace fiberio {

// A first-in, first-out queue that any thread may fill, empty or steal from.
//
// Everything changes under one lock. The atomics let others peek without it; they are hints, so
// they are relaxed, and the runtime's fences ensure that a worker about to sleep sees them.
class alignas(64) SharedQueue {
 public:
  static constexpr std::uint64_t kNoTicket = std::numeric_limits<std::uint64_t>::max();

  // Gives the fiber the next ticket.
  void push(Runnable& fiber) {
    lock_.hold_for([this, &fiber] { link(fiber); });
  }
  Runnable* pop() {
    if (empty()) return nullptr;
    return lock_.hold_for([this]() -> Runnable* {
      if (detail::is_empty(fibers_)) return nullptr;
      Runnable& fiber = fibers_.front();
      unlink(fiber);
      if (!detail::is_empty(fibers_)) fibers_.front().prefetch();
      return &fiber;
    });
  }
  // push and pop, for Policy::rotate.
  Runnable* rotate(Runnable& fiber);

  // Takes the older half of `victim`, up to 256 fibers. Returns one of them and queues the rest.
  Runnable* steal_from(SharedQueue& victim);

  // Removes the fiber from whichever SharedQueue holds it, unless it has started or leads a long
  // queue: running that through is cheaper than going back to the joiner after each fiber.
  static bool withdraw(Runnable& fiber) {
    SharedQueue* queue = fiber.queue_.load(std::memory_order_relaxed);
    return queue != nullptr && queue->lock_.hold_for([queue, &fiber] {
      if (fiber.queue_.load(std::memory_order_relaxed) != queue || fiber.started()) return false;
      if (queue->size() > kLongQueue && &fiber == &queue->fibers_.front()) return false;
      queue->unlink(fiber);
      return true;
    });
  }

  [[nodiscard]] std::size_t size() const { return size_.load(std::memory_order_relaxed); }
  [[nodiscard]] bool empty() const { return size() == 0; }

  // For merging this queue with another in arrival order. The front of an empty one is kNoTicket.
  [[nodiscard]] std::uint64_t front_ticket() const {
    return front_ticket_.load(std::memory_order_relaxed);
  }
  [[nodiscard]] std::uint64_t next_ticket() const {
    return next_ticket_.load(std::memory_order_relaxed);
  }

 private:
  static constexpr std::size_t kLongQueue = 32;

  // These need the lock.
  void link(Runnable& fiber) {
    const std::uint64_t ticket = next_ticket();
    next_ticket_.store(ticket + 1, std::memory_order_relaxed);
    if (detail::is_empty(fibers_)) front_ticket_.store(ticket, std::memory_order_relaxed);
    fiber.ticket_ = ticket;
    fiber.queue_.store(this, std::memory_order_relaxed);
    fibers_.push_back(fiber);
    size_.store(size() + 1, std::memory_order_relaxed);
  }
  void unlink(Runnable& fiber) {
    fibers_.erase(fibers_.iterator_to(fiber));
    fiber.queue_.store(nullptr, std::memory_order_relaxed);
    front_ticket_.store(detail::is_empty(fibers_) ? kNoTicket : fibers_.front().ticket_,
                        std::memory_order_relaxed);
    size_.store(size() - 1, std::memory_order_relaxed);
  }

  detail::SpinLock lock_;
  RunQueue fibers_;
  std::atomic<std::size_t> size_ = 0;
  std::atomic<std::uint64_t> front_ticket_ = kNoTicket;
  std::atomic<std::uint64_t> next_ticket_ = 0;
};

}  // namespace fiberio
