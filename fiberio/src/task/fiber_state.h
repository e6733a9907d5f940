#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <fiberio/reactor/detail/process_stamp.h>
#include <fiberio/runtime/fiber.h>
#include <fiberio/task/detail/task.h>

#include "context/continuation.h"
#include "context/stack.h"
#include "wait/waiter.h"
#include "worker/timer_queue.h"

namespace fiberio::detail {

class Registry;
class RuntimeState;
class StackPool;
class Worker;

using RegistryHook =
    boost::intrusive::list_base_hook<boost::intrusive::tag<Registry>,
                                     boost::intrusive::link_mode<boost::intrusive::normal_link>>;

// A fiber's record. Its Task follows it in the same block.
//
// The fiber and its handle each own it until they say otherwise, under the waiter's lock, by
// setting `finished_` or `detached_`. Whichever comes second frees it. The handle may also read
// `finished_` without the lock, with acquire, to see the result; it then waits out the lock before
// it frees the record.
class FiberState final : public Waiter, public RegistryHook {
 public:
  // `options` may be null. Throws whatever allocating or building the task does.
  static FiberState& create(RuntimeState& runtime, Worker* creator, SpawnOptions* options,
                            StackPool& stacks, const TaskRecipe& recipe);

  // On the fiber: runs the task to its end. The record may be gone when this returns. Returns the
  // joiner that lent its turn, if any, which is then among `joiners`.
  const FiberState* run(WakeList& joiners) noexcept;

  // For the handle.
  Outcome wait_until_finished(Interruptible interruptible, bool lend_turn);
  void finish_for_owner();  // Waits. If the caller is interrupted, cancels and waits on.
  Task& take_result();      // Rethrows.
  [[nodiscard]] bool is_joined() const { return joined_.load(std::memory_order_relaxed); }
  [[nodiscard]] bool is_inherited() const { return process_.is_inherited(); }
  void detach();
  // Whether nobody will wait for its end. Needs its lock.
  [[nodiscard]] bool is_unowned() const { return detached_ && !is_child(); }

  // For a scope. A child is detached from the start, and only its scope interrupts it.
  void make_child_of(Limit& scope) {
    own_limit_.outer = &scope;
    detached_ = true;
  }
  [[nodiscard]] bool is_child() const { return own_limit_.outer != nullptr; }
  // The fiber must be known not to have reached its end.
  void reattach() { detached_ = false; }

  [[nodiscard]] Task& task() const { return *task_; }
  [[nodiscard]] std::string_view name() const { return name_ ? *name_ : std::string_view(); }
  // For an unnamed fiber, before its launch. The string must outlive it.
  void lend_name(const std::string* name) { name_ = name; }
  [[nodiscard]] Stack stack() const { return stack_; }

  // Only while it runs.
  [[nodiscard]] Worker& host() const { return *host_; }
  [[nodiscard]] std::optional<WaitAlarm>& alarm() const { return *alarm_; }

  // Only a glance, for Registry::for_each.
  enum class Phase : std::uint8_t { runnable, running, waiting };
  Phase phase();
  [[nodiscard]] int home() const;  // The worker that it counts for.
  // Where it is suspended, or null. Worker::Care says how to keep it there.
  [[nodiscard]] Continuation continuation() const {
    return continuation_.load(std::memory_order_acquire);
  }

  // Whether the program has asked for the hooks here. For the fiber itself, as are the members.
  [[nodiscard]] bool wants_hooks() const {
    for (const NestedStack* nested = nested_stack; nested != nullptr; nested = nested->outer) {
      if (nested->hooks_block) return *nested->hooks_block;
    }
    return hooks_block.value_or(spawned_with_hooks);
  }
  bool spawned_with_hooks;
  std::optional<bool> hooks_block;  // Its innermost hooks::On or Off, outside any Coroutine.
  bool hooks_barred = false;        // It has called exit, or is a forked child's copy.
  std::uint16_t locks_held = 0;     // Those that belong to its thread, such as a pthread mutex.
  // For fiberio::debug, on whichever thread is waking or switching to the fiber.
  std::uint32_t observer_tag = 0;

 private:
  friend class DebuggerMap;
  friend class Registry;
  friend class Worker;

  FiberState(RuntimeState& runtime, StackPool& stacks, std::size_t block_size, bool hooks);
  ~FiberState() {
    if (owns_name_) delete name_;
  }

  void apply(SpawnOptions& options);
  void run_task();
  void discard_outcome();
  void destroy();

  Worker* host_ = nullptr;
  StackPool& stacks_;
  Stack stack_;

  Task* task_ = nullptr;
  std::exception_ptr exception_;
  const std::string* name_ = nullptr;
  // NOLINTBEGIN(readability-identifier-naming): they are private, through the union.
  union {
    const FiberState* lender_ = nullptr;  // Until it starts.
    std::optional<WaitAlarm>* alarm_;     // From then on. It is on the stack, where there is room.
  };
  // NOLINTEND(readability-identifier-naming)
  WaitList joiners_;

  const std::uint32_t block_size_;
  std::int16_t shard_ = 0;
  const ProcessStamp process_;
  bool owns_name_ = false;
  bool born_pinned_ = false;
  bool exception_is_interruption_ = false;
  bool detached_ = false;
  std::atomic<bool> finished_ = false;
  std::atomic<bool> joined_ = false;
};

inline FiberState* Waiter::as_fiber() {
  return is_fiber() ? static_cast<FiberState*>(this) : nullptr;
}

}  // namespace fiberio::detail
