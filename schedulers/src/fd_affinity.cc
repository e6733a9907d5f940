#include <array>
#include <atomic>
#include <cstdint>
#include <vector>

#include <fiberio/schedulers/policies.h>

#include "split_queue.h"
#include "stealing_queues.h"

namespace fiberio {
namespace {

class FdAffinity final : public Policy {
 public:
  void start(Workers workers) override {
    workers_ = workers;
    queues_ = std::vector<SplitQueue>(workers.count());
  }

  int enqueue(Runnable& fiber, Wakeup wakeup) override {
    if (!fiber.started() || fiber.is_movable()) [[unlikely]] {
      if (fiber.pin() == kNoWorker) return enqueue_unbound(fiber, wakeup);
    }
    int worker = fiber.pin();
    if (worker == kNoWorker) {
      worker = wakeup.reason == Wakeup::Reason::io ? worker_for(wakeup.fd) : fiber.worker();
    }
    queues_[worker].push_bound(fiber, worker == wakeup.waker);
    return worker;
  }

  Runnable* dequeue(int worker) override { return queues_[worker].pop(); }
  Runnable* rotate(Runnable& fiber, int worker) override { return queues_[worker].rotate(fiber); }

  // Only a stuck worker is robbed.
  Runnable* steal(int thief) override {
    for (int victim = 0; victim < workers_.count(); ++victim) {
      if (victim == thief || !workers_.is_stuck(victim)) continue;
      if (Runnable* fiber = take_over(victim, thief)) return fiber;
    }
    return nullptr;
  }

  void relieve(int stuck, int worker) override {
    for (int left = kLargestRelief; left > 0; --left) {
      Runnable* fiber = take_over(stuck, worker);
      if (fiber == nullptr) return;
      queues_[worker].unbound.push(*fiber);
    }
  }

  [[nodiscard]] bool has_spare_work() const override {
    for (int worker = 0; worker < workers_.count(); ++worker) {
      if (workers_.is_stuck(worker) && !queues_[worker].unbound.empty()) return true;
    }
    return false;
  }

  // Numbers are dealt out as they are first seen. Taking them modulo the worker count would leave
  // half the workers empty in a proxy, or wherever else descriptors come in pairs.
  int worker_for(int fd) override {
    std::atomic<std::uint16_t>& entry = owners_[fd % kTableSize];
    std::uint16_t owner = entry.load(std::memory_order_relaxed);
    if (owner == 0) {
      const auto dealt = static_cast<std::uint16_t>(deal(descriptors_dealt_) + 1);
      if (entry.compare_exchange_strong(owner, dealt, std::memory_order_relaxed)) owner = dealt;
    }
    return owner - 1;
  }

 private:
  static constexpr int kTableSize = 1 << 16;

  [[gnu::noinline]] int enqueue_unbound(Runnable& fiber, Wakeup wakeup) {
    const int fd = wakeup.reason == Wakeup::Reason::io ? wakeup.fd : fiber.fd();
    int worker = fiber.worker();
    if (fd >= 0) worker = worker_for(fd);
    if (worker == kNoWorker || workers_.is_stuck(worker)) {
      worker = deal(fibers_dealt_);
      reassign(fd, worker);
    }
    queues_[worker].unbound.push(fiber);
    return worker;
  }

  Runnable* take_over(int victim, int thief) {
    Runnable* fiber = queues_[victim].unbound.pop();
    if (fiber != nullptr) reassign(fiber->fd(), thief);
    return fiber;
  }

  // A new fiber that avoids a stuck worker takes its descriptor along.
  void reassign(int fd, int worker) {
    if (fd < 0) return;
    owners_[fd % kTableSize].store(static_cast<std::uint16_t>(worker + 1),
                                   std::memory_order_relaxed);
  }

  // The next worker in turn that is not stuck, if there is one.
  int deal(std::atomic<unsigned>& counter) const {
    for (int tries_left = workers_.count();; --tries_left) {
      const auto worker =
          static_cast<int>(counter.fetch_add(1, std::memory_order_relaxed) % queues_.size());
      if (tries_left == 0 || !workers_.is_stuck(worker)) return worker;
    }
  }

  Workers workers_;
  std::vector<SplitQueue> queues_;
  std::array<std::atomic<std::uint16_t>, kTableSize> owners_ = {};  // The worker plus one, or zero.
  alignas(64) std::atomic<unsigned> descriptors_dealt_ = 0;
  std::atomic<unsigned> fibers_dealt_ = 0;
};

}  // namespace

std::unique_ptr<Policy> fd_affinity() { return std::make_unique<FdAffinity>(); }

}  // namespace fiberio
