#include <vector>

#include <fiberio/schedulers/policies.h>

#include "stealing_queues.h"

namespace fiberio {
namespace {

class WorkStealing final : public Policy {
 public:
  void start(Workers workers) override {
    workers_ = workers;
    storage_ = std::vector<SharedQueue>(workers.count());
    queues_ = StealingQueues(workers, storage_);
  }

  int enqueue(Runnable& fiber, Wakeup wakeup) override {
    int worker = fiber.pin() != kNoWorker ? fiber.pin() : wakeup.waker;
    if (worker == kNoWorker) [[unlikely]] {
      const bool stays = fiber.started() && !workers_.is_stuck(fiber.worker());
      worker = stays ? fiber.worker() : queues_.least_loaded();
    }
    storage_[worker].push(fiber);
    return worker == wakeup.waker ? kAnyWorker : worker;
  }

  Runnable* dequeue(int worker) override { return storage_[worker].pop(); }
  Runnable* rotate(Runnable& fiber, int worker) override { return storage_[worker].rotate(fiber); }
  Runnable* steal(int worker) override {
    return queues_.steal(worker, [](int) {});
  }
  void relieve(int stuck, int worker) override { queues_.relieve(stuck, worker); }
  [[nodiscard]] bool has_spare_work() const override { return queues_.has_spare_work(); }
  bool withdraw(Runnable& fiber, int /*worker*/) override { return SharedQueue::withdraw(fiber); }

 private:
  Workers workers_;
  std::vector<SharedQueue> storage_;
  StealingQueues queues_;
};

}  // namespace

std::unique_ptr<Policy> work_stealing() { return std::make_unique<WorkStealing>(); }

}  // namespace fiberio
