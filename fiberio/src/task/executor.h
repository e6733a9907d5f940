#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <fiberio/runtime/options.h>
#include <fiberio/schedulers/detail/dispatcher.h>

#include "context/stack_allocator.h"
#include "task/registry.h"
#include "task/sweeper.h"
#include "worker/ticker.h"
#include "worker/worker.h"

namespace fiberio::detail {

// All that it takes to run fibers: the workers, their policy, the stacks and the list of fibers.
// RuntimeState adds the threads, the services and the shutdown.
class Executor : public WorkerOwner {
 public:
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;

  static Executor& of(const Worker& worker) { return static_cast<Executor&>(worker.owner()); }

  // Only while it is unfinished.
  static Executor& of(const FiberState& fiber) { return static_cast<Executor&>(*fiber.owner); }

  // The calling thread's worker, if it is one of these.
  [[nodiscard]] Worker* current_worker() const { return own_or_null(Worker::current()); }
  [[nodiscard]] Worker* own_or_null(Worker* any) const {
    return any != nullptr && &any->owner() == this ? any : nullptr;
  }

  [[nodiscard]] int worker_count() const { return static_cast<int>(workers_.size()); }
  [[nodiscard]] Worker& worker(int index) const { return *workers_[index]; }
  [[nodiscard]] bool has_worker(int index) const { return index >= 0 && index < worker_count(); }
  [[nodiscard]] std::string describe_bad_worker(int index) const;

  [[nodiscard]] Runtime& owner() const { return owner_; }
  Dispatcher& dispatcher() { return dispatcher_; }
  Registry& registry() { return registry_; }
  StackAllocator& stacks() { return stacks_; }
  StackClass& default_stacks() { return default_stacks_; }
  [[nodiscard]] bool wants_hooks() const { return wants_hooks_; }

 protected:
  // `options` has been checked, and its worker count resolved. This takes its policy.
  Executor(Runtime& owner, RuntimeOptions& options, EntryPoint entry);
  ~Executor() = default;

  // Null for a runtime that is to start no thread, and so has no Monitor.
  Ticker* ticker() { return ticker_ ? &*ticker_ : nullptr; }
  [[nodiscard]] std::span<const std::unique_ptr<Worker>> workers() const { return workers_; }

 private:
  void between_fibers(Worker& worker) override;

  Runtime& owner_;
  const bool wants_hooks_;
  StackAllocator stacks_;
  StackClass& default_stacks_;
  Registry registry_;
  Dispatcher dispatcher_;
  ReactorGroup reactors_;
  std::optional<Ticker> ticker_;
  std::vector<std::unique_ptr<Worker>> workers_;
  Sweeper sweeper_;
};

}  // namespace fiberio::detail
