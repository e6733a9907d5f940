// The path of a spawn, in one file so that it compiles to one function.

#include "task/spawn.h"

#include <stdexcept>
#include <system_error>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>

#include <fiberio/schedulers/detail/fatal.h>

#include "task/hooks_link.h"

namespace fiberio::detail {
namespace {

constexpr std::size_t kLargestTask = std::size_t{1} << 30;

[[gnu::noinline]] StackClass& check_options(Executor& executor, const SpawnOptions& options) {
  if (options.worker && !executor.has_worker(*options.worker)) {
    throw std::invalid_argument(executor.describe_bad_worker(*options.worker));
  }
  if (options.fd < -1) {
    throw std::invalid_argument(absl::StrCat("fd is ", options.fd, ", which is no descriptor"));
  }
  if (options.hooks.value_or(false)) require_hooks("SpawnOptions::hooks");
  return options.stack_size == 0 ? executor.default_stacks()
                                 : executor.stacks().of_size(options.stack_size);
}

[[gnu::noinline]] void apply_options(Executor& executor, FiberState& fiber, SpawnOptions& options) {
  fiber.set_hints(options.priority, options.fd);
  if (options.worker) {
    fiber.set_pin(*options.worker);
    fiber.set_home(executor.worker(*options.worker));
    fiber.was_born_pinned = true;
  }
  fiber.spawned_with_hooks = options.hooks.value_or(fiber.spawned_with_hooks);
  if (!options.name.empty()) fiber.take_name(std::move(options.name));
}

// Has the workers give up the stacks that they keep, so that the next try may succeed.
[[gnu::noinline]] void ask_for_cached_stacks(Executor& executor) {
  for (int index = 0; index < executor.worker_count(); ++index) executor.worker(index).wake();
  if (Worker::current() != nullptr) return;
  for (Worker* lent = ThreadWaiter::current().parker.lent_to(); lent != nullptr;
       lent = lent->next_on_thread) {
    if (executor.own_or_null(lent) != nullptr) executor.stacks().empty_caches(lent->index());
  }
}

// `here` is the calling thread's worker, if it is one of the executor's.
inline FiberState& create_on(Worker* here, Executor& executor, SpawnOptions* options,
                             const TaskRecipe& task) {
  if (task.size > kLargestTask) throw std::invalid_argument("a fiber's callable exceeds 1 GiB");
  StackClass& stacks =
      options != nullptr ? check_options(executor, *options) : executor.default_stacks();
  try {
    if (here != nullptr) [[likely]] {
      stacks.cache(here->index()).reserve();
    } else {
      stacks.pool.reserve(1);
    }
  } catch (const std::system_error&) {
    ask_for_cached_stacks(executor);
    throw;
  }
  absl::Cleanup unreserve = [&stacks] { stacks.pool.unreserve(1); };

  const std::size_t size = sizeof(FiberState) + task.alignment - alignof(FiberState) + task.size;
  const FiberState* parent = FiberState::running_on(here);
  auto* fiber = new (BlockCache::allocate(here != nullptr ? &here->blocks() : nullptr, size))
      FiberState(here != nullptr ? *here : executor.worker(0), stacks, size,
                 parent != nullptr ? parent->spawned_with_hooks : executor.wants_hooks());
  absl::Cleanup destroy = [fiber] { fiber->destroy(nullptr); };
  if (options != nullptr) apply_options(executor, *fiber, *options);
  auto* end = reinterpret_cast<std::byte*>(fiber + 1);
  const std::size_t padding = -reinterpret_cast<std::uintptr_t>(end) & (task.alignment - 1);
  fiber->task = task.build(end + padding, task.source);
  std::move(destroy).Cancel();
  std::move(unreserve).Cancel();
  return *fiber;
}

}  // namespace

[[gnu::noinline]] FiberState& create_fiber(Executor& executor, SpawnOptions* options,
                                           const TaskRecipe& task) {
  return create_on(executor.own_or_null(Worker::current_on_entry()), executor, options, task);
}

// Building the task may have waited, so the worker is looked up again.
[[gnu::noinline]] void launch(Executor& executor, FiberState& fiber) {
  constexpr Wakeup kSpawn = {.reason = Wakeup::Reason::spawn};
  Worker* here = executor.own_or_null(Worker::current_on_entry());
  fiber.home()->status().count(WorkerStatus::unstarted, 1, fiber.home() == here);
  executor.registry().add(fiber, here != nullptr ? here->index() : 0);
  if (here != nullptr) [[likely]] {
    here->dispatch(fiber, kSpawn);
  } else {
    executor.dispatcher().dispatch_from_outside(fiber, kSpawn);
  }
}

[[gnu::noinline, gnu::flatten]] FiberHandle start_fiber(Executor* executor, SpawnOptions* options,
                                                        const TaskRecipe& task) {
  if (simulation != nullptr) [[unlikely]] {
    if (executor != nullptr) refuse_in_simulation("spawning on another runtime", executor->owner());
    simulation_point(Point::signal);
  }
  Worker* here = Worker::current_on_entry();
  if (executor == nullptr) {
    if (here == nullptr) fatal("spawn is called outside a fiber");
    executor = &Executor::of(*here);
  }
  FiberState& fiber = create_on(executor->own_or_null(here), *executor, options, task);
  launch(*executor, fiber);
  simulation_point(Point::signal);
  return FiberHandle(&fiber);
}

}  // namespace fiberio::detail
