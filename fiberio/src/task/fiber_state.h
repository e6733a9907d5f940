#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <fiberio/reactor/detail/process_stamp.h>
#include <fiberio/runtime/fiber_id.h>
#include <fiberio/task/detail/task.h>

#include "wait/waiter.h"

namespace fiberio::detail {

using RegistryHook =
    boost::intrusive::list_base_hook<boost::intrusive::tag<struct InRegistry>,
                                     boost::intrusive::link_mode<boost::intrusive::normal_link>>;

// A fiber's record. Its Task follows it in the same block. spawn.cc makes one, run.cc runs it, and
// join.cc is its handle's side.
//
// The fiber and its handle each own it until they say otherwise, under the fiber's lock, by setting
// `is_finished` or `is_detached`. Whichever comes second frees it. Each may also read the other's
// flag without the lock: the store releases and the load acquires, and the reader then waits out
// the lock before it frees the record.
class FiberState final : public Waiter, public RegistryHook {
 public:
  // Where a debugger finds the members that are not public.
  struct Layout {
    std::size_t worker, wait_word, parked, continuation, home;
  };

  FiberState(Worker& home, StackClass& stacks, BlockCache::Bin bin, std::uint64_t own_id)
      : Waiter(home, stacks), id(own_id), bin_(bin), owner(&home.owner()) {}
  // Destroys it and frees its block, which `here` keeps for reuse unless it is null. The outcome
  // must have been taken or discarded.
  void destroy(Worker* here) {
    if (here == nullptr || owns_name_) [[unlikely]] {
      return destroy_slow(here);
    }
    here->blocks().free(this, bin_);
  }

  // Null on a plain thread, in a worker's loop, and once a fiber has nothing of the user's to run.
  static FiberState* current() { return running_on(Worker::current()); }
  static FiberState* running_on(const Worker* worker) {
    return worker != nullptr ? static_cast<FiberState*>(worker->running()) : nullptr;
  }
  // Null for a plain thread.
  static FiberState* of(Waiter& waiter) {
    return waiter.is_fiber() ? static_cast<FiberState*>(&waiter) : nullptr;
  }

  // These are for before its launch.
  void inherit_from(const FiberState& parent) {
    spawner = parent.id;
    priority_ = parent.priority_;
    group_ = parent.group_;
    spawned_with_hooks = parent.spawned_with_hooks;
  }
  void set_fd(int fd) { fd_ = fd; }
  void set_home(Worker& worker) { home_ = &worker; }

  // Returns the former name if the fiber owned that. After its launch, this needs its shard's lock.
  std::unique_ptr<const std::string> exchange_name(std::unique_ptr<const std::string> name) {
    const std::string* former = std::exchange(name_text, name.release());
    return std::unique_ptr<const std::string>(std::exchange(owns_name_, true) ? former : nullptr);
  }
  [[nodiscard]] std::string_view name() const {
    return name_text != nullptr ? *name_text : std::string_view();
  }
  // Whether nobody will wait for its end.
  [[nodiscard]] bool is_unowned() const { return is_detached.load() && !is_child; }
  // Only a glance, for reports: whether it is suspended, and nobody has had it scheduled.
  bool is_waiting() { return continuation() != nullptr && wait_word().is_waiting(); }

  // Whether the program has asked for the hooks here. For the fiber itself.
  [[nodiscard]] bool wants_hooks() const {
    for (const NestedStack* nested = nested_stack; nested != nullptr; nested = nested->outer) {
      if (nested->hooks_block) return *nested->hooks_block;
    }
    return hooks_block.value_or(spawned_with_hooks);
  }

#pragma GCC diagnostic push  // Both compilers define offsetof for any class without virtual bases.
#pragma GCC diagnostic ignored "-Winvalid-offsetof"
  static Layout layout() {
    return {offsetof(FiberState, worker_), offsetof(FiberState, wait_word_),
            offsetof(FiberState, parked_), offsetof(FiberState, continuation_),
            offsetof(FiberState, home_)};
  }
#pragma GCC diagnostic pop

  const FiberId id;
  FiberId spawner;  // That of no fiber, unless one of the same runtime has spawned it.
  std::exception_ptr exception;
  const std::string* name_text = nullptr;  // Its own, or a string that outlives it.
  std::uint32_t observer_tag = 0;    // For fiberio::debug, on the thread that wakes or runs it.
  std::uint8_t sweeps_survived = 0;  // For the Sweeper.
  bool is_trimmed = false;           // For the Sweeper.
  bool is_child = false;             // Of a scope, which alone interrupts it.
  bool was_born_pinned = false;
  bool exception_is_interruption = false;
  std::atomic<bool> is_detached = false;
  std::atomic<bool> is_finished = false;
  Relaxed<bool> is_joined;

  // For fiberio::hooks, on the fiber itself.
  std::uint16_t locks_held = 0;     // Those that belong to its thread, such as a pthread mutex.
  std::optional<bool> hooks_block;  // Its innermost hooks::On or Off, outside any Coroutine.
  bool hooks_barred = false;        // It has called exit, or is a forked child's copy.
  bool spawned_with_hooks = false;
  const ProcessStamp process;

 private:
  ~FiberState() = default;
  [[gnu::noinline]] void destroy_slow(Worker* here) {
    if (owns_name_) delete name_text;
    here != nullptr ? here->blocks().free(this, bin_) : ::operator delete(this);
  }

  const BlockCache::Bin bin_;
  bool owns_name_ = false;

 public:
  // These two are set by its launch.
  std::int16_t shard;
  Task* task;

  // The joiner, if any, that has lent its turn so that this fiber could start, and still waits. It
  // is written under the lock, or before the start.
  Waiter* lender = nullptr;
  WorkerOwner* const owner;  // Its Executor, which is gone some time after it has finished.
  WaitList joiners ABSL_GUARDED_BY(lock_);
};

}  // namespace fiberio::detail
