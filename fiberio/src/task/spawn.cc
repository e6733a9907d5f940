// The path of a spawn, in one file so that it compiles to one function.

#include <stdexcept>
#include <string>
#include <system_error>

#include <absl/cleanup/cleanup.h>

#include <fiberio/runtime/runtime.h>
#include <fiberio/schedulers/detail/fatal.h>

#include "runtime/runtime_state.h"

namespace fiberio {
namespace detail {
namespace {

constexpr std::size_t kLargestTask = std::size_t{1} << 30;

}  // namespace

inline FiberState::FiberState(RuntimeState& runtime, StackPool& stacks, std::size_t block_size,
                              bool hooks)
    : Waiter(&runtime.dispatcher(), kNoWorker, 0, -1),
      spawned_with_hooks(hooks),
      stacks_(stacks),
      block_size_(static_cast<std::uint32_t>(block_size)) {}

[[gnu::noinline]] void FiberState::apply(SpawnOptions& options) {
  RunnableAccess::set_hints(*this, options.priority, options.fd);
  RunnableAccess::set_pin(*this, options.worker.value_or(kNoWorker));
  born_pinned_ = options.worker.has_value();
  spawned_with_hooks = options.hooks.value_or(spawned_with_hooks);
  if (options.name.empty()) return;
  name_ = new std::string(std::move(options.name));
  owns_name_ = true;
}

inline FiberState& FiberState::create(RuntimeState& runtime, Worker* creator, SpawnOptions* options,
                                      StackPool& stacks, const TaskRecipe& recipe) {
  if (recipe.size > kLargestTask) throw std::invalid_argument("a fiber's callable exceeds 1 GiB");

  const std::size_t size =
      sizeof(FiberState) + recipe.alignment - alignof(FiberState) + recipe.size;
  const FiberState* parent = creator != nullptr ? creator->running_if_any() : nullptr;
  const bool hooks = parent != nullptr ? parent->spawned_with_hooks : runtime.wants_hooks();
  auto* fiber = new (BlockCache::allocate(creator != nullptr ? &creator->blocks() : nullptr, size))
      FiberState(runtime, stacks, size, hooks);
  absl::Cleanup undo = [fiber] { fiber->destroy(); };
  if (options != nullptr) fiber->apply(*options);
  auto* end = reinterpret_cast<std::byte*>(fiber + 1);
  const std::size_t padding = -reinterpret_cast<std::uintptr_t>(end) & (recipe.alignment - 1);
  fiber->task_ = recipe.build(end + padding, recipe.source);
  std::move(undo).Cancel();
  return *fiber;
}

FiberState& RuntimeState::create_fiber(SpawnOptions* options, const TaskRecipe& task) {
  StackPool& stacks = options != nullptr ? checked_stacks_for(*options) : default_stacks_;
  Worker* here = current_worker();
  try {
    if (here != nullptr) [[likely]] {
      here->stacks().reserve(stacks);
    } else {
      stacks.reserve(1);
    }
  } catch (const std::system_error&) {
    ask_for_cached_stacks();
    throw;
  }
  absl::Cleanup unreserve = [&stacks] { stacks.unreserve(1); };
  FiberState& fiber = FiberState::create(*this, here, options, stacks, task);
  std::move(unreserve).Cancel();
  return fiber;
}

// Building the task may have waited, so the worker is looked up again.
void RuntimeState::launch(FiberState& fiber) {
  constexpr Wakeup kSpawn = {.reason = Wakeup::Reason::spawn};
  if (Worker* here = current_worker()) [[likely]] {
    registry_.add(fiber, here->index());
    here->dispatch(fiber, kSpawn);
  } else {
    registry_.add(fiber, 0);
    RunnableAccess::schedule(fiber, kSpawn);
  }
}

[[gnu::flatten]] FiberHandle start_fiber(RuntimeState* runtime, SpawnOptions* options,
                                         const TaskRecipe& task) {
  if (runtime == nullptr) {
    const Worker* worker = Worker::current();
    if (worker == nullptr) fatal("spawn is called outside a fiber");
    runtime = &worker->runtime();
  }
  refuse_in_simulation("spawning on another runtime", runtime->owner());
  const SimulationPoints points;
  FiberState& fiber = runtime->create_fiber(options, task);
  runtime->launch(fiber);
  return FiberHandle(&fiber);
}

}  // namespace detail
}  // namespace fiberio
