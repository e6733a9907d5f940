#include "task/spawn.h"

#include <stdexcept>
#include <system_error>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>

#include <fiberio/schedulers/detail/fatal.h>

#include "task/executor.h"
#include "task/hooks_link.h"

namespace fiberio::detail {
namespace {

constexpr std::size_t kLargestTask = std::size_t{1} << 30;

StackClass& check_options(Executor& executor, const SpawnOptions& options) {
  if (options.worker && !executor.has_worker(*options.worker)) {
    throw std::invalid_argument(executor.describe_bad_worker(*options.worker));
  }
  if (options.fd < -1) {
    throw std::invalid_argument(absl::StrCat("fd is ", options.fd, ", which is no descriptor"));
  }
  if (options.group) executor.dispatcher().check_group(*options.group);
  if (options.hooks.value_or(false)) require_hooks("SpawnOptions::hooks");
  return options.stack_size == 0 ? executor.default_stacks()
                                 : executor.stacks().of_size(options.stack_size);
}

void apply_options(Executor& executor, FiberState& fiber, SpawnOptions& options) {
  fiber.set_fd(options.fd);
  fiber.set_priority(options.priority.value_or(fiber.priority()));
  fiber.set_group(options.group.value_or(fiber.group()));
  if (options.worker) {
    fiber.set_pin(*options.worker);
    fiber.set_home(executor.worker(*options.worker));
    fiber.was_born_pinned = true;
  }
  fiber.spawned_with_hooks = options.hooks.value_or(fiber.spawned_with_hooks);
  if (!options.name.empty()) {
    fiber.exchange_name(std::make_unique<std::string>(std::move(options.name)));
  }
}

// Has the workers give up the stacks that they keep, so that the next try may succeed.
void ask_for_cached_stacks(Executor& executor) {
  for (int index = 0; index < executor.worker_count(); ++index) executor.worker(index).wake();
  if (Worker::current() != nullptr) return;
  for (Worker* lent = ThreadWaiter::current().parker.lent_to(); lent != nullptr;
       lent = lent->next_on_thread) {
    if (executor.own_or_null(lent) != nullptr) executor.stacks().empty_caches(lent->index());
  }
}

// `here` is the calling thread's worker, if it is one of the executor's.
void reserve_stack(Executor& executor, Worker* here, StackClass& stacks) try {
  if (here != nullptr) return stacks.cache(here->index()).reserve();
  stacks.pool.reserve(1);
} catch (const std::system_error&) {
  ask_for_cached_stacks(executor);
  throw;
}

[[gnu::noinline]] ReservedFiber reserve_fiber_slow(Executor* executor, SpawnOptions* options,
                                                   std::size_t task_size, std::size_t alignment) {
  Worker* here = Worker::current_on_entry();
  if (executor == nullptr) {
    if (here == nullptr) fatal("spawn is called outside a fiber");
    executor = &Executor::of(*here);
  }
  here = executor->own_or_null(here);
  if (task_size > kLargestTask) throw std::invalid_argument("a fiber's callable exceeds 1 GiB");
  StackClass& stacks =
      options != nullptr ? check_options(*executor, *options) : executor->default_stacks();
  reserve_stack(*executor, here, stacks);

  absl::Cleanup unreserve = [&stacks] { stacks.pool.unreserve(1); };
  const std::size_t size =
      sizeof(FiberState) + task_size + (alignment > alignof(FiberState) ? alignment : 0);
  const BlockCache::Bin bin = BlockCache::bin_of(size);
  void* block = here != nullptr && here->blocks().has(bin) ? here->blocks().take(bin)
                                                           : BlockCache::allocate(size);
  const std::uint64_t id = here != nullptr ? here->ids.take() : IdSource::take_shared();
  auto* fiber =
      new (block) FiberState(here != nullptr ? *here : executor->worker(0), stacks, bin, id);
  fiber->spawned_with_hooks = executor->wants_hooks();
  if (const FiberState* parent = FiberState::running_on(here)) fiber->inherit_from(*parent);
  absl::Cleanup destroy = [fiber] { fiber->destroy(nullptr); };
  if (options != nullptr) apply_options(*executor, *fiber, *options);
  std::move(destroy).Cancel();
  std::move(unreserve).Cancel();

  auto* end = reinterpret_cast<std::byte*>(fiber + 1);
  return {fiber, end + (-reinterpret_cast<std::uintptr_t>(end) & (alignment - 1))};
}

constexpr Wakeup kSpawn = {.reason = Wakeup::Reason::spawn};

[[gnu::noinline]] void launch_slow(FiberState& fiber) {
  Executor& executor = Executor::of(fiber);
  Worker* here = executor.own_or_null(Worker::current_on_entry());
  fiber.home()->status().count(WorkerStatus::unstarted, 1, fiber.home() == here);
  executor.registry().add(fiber, here != nullptr ? here->index() : 0);
  here != nullptr ? here->dispatch(fiber, kSpawn)
                  : executor.dispatcher().dispatch_from_outside(fiber, kSpawn);
}

[[gnu::noinline]] void start_fiber_slow(NewFiber created, bool is_turn_check_due) {
  const SimulationPoints points;
  pass_on_inheritance(*created.fiber);
  launch(created);
  if (is_turn_check_due) end_long_turn_of_spawner();
}

}  // namespace

// Usually a fiber spawns with no options, and its worker has a reservation and a block at hand.
[[gnu::noinline]] ReservedFiber reserve_fiber(Executor* executor, SpawnOptions* options,
                                              std::size_t task_size, std::size_t task_alignment) {
  Worker* here = Worker::current_on_entry();
  const FiberState* parent = FiberState::running_on(here);
  if (parent != nullptr && options == nullptr && task_alignment <= alignof(FiberState) &&
      (executor == nullptr || executor == &Executor::of(*here))) [[likely]] {
    StackClass& stacks = Executor::of(*here).default_stacks();
    StackCache& cache = stacks.cache(here->index());
    const BlockCache::Bin bin = BlockCache::bin_of(sizeof(FiberState) + task_size);
    if (cache.has_reservation() && here->blocks().has(bin) && here->ids.has_one()) [[likely]] {
      cache.reserve();
      auto* fiber =
          new (here->blocks().take(bin)) FiberState(*here, stacks, bin, here->ids.take_at_hand());
      fiber->inherit_from(*parent);
      return {fiber, fiber + 1};
    }
  }
  return reserve_fiber_slow(executor, options, task_size, task_alignment);
}

void unreserve_fiber(FiberState& fiber) noexcept {
  fiber.stack_class->pool.unreserve(1);
  fiber.destroy(nullptr);
}

// Building the task may have waited, so the worker is looked up again.
[[gnu::noinline]] void launch(NewFiber created) {
  FiberState& fiber = *created.fiber;
  fiber.task = created.task;
  Worker* here = Worker::current_on_entry();
  if (here != fiber.home() || reports_to_tsan()) [[unlikely]] {
    return launch_slow(fiber);
  }
  here->status().count(WorkerStatus::unstarted, 1, true);
  Executor::of(fiber).registry().add(fiber, here->index());
  here->dispatch(fiber, kSpawn);
}

[[gnu::noinline]] void start_fiber(NewFiber created) {
  Worker* here = Worker::current_on_entry();
  const bool is_turn_check_due = here != nullptr && here->count_spawn();
  const FiberState* parent = FiberState::running_on(here);
  if (simulation != nullptr || is_turn_check_due || parent == nullptr || parent->inheritance)
      [[unlikely]] {
    return start_fiber_slow(created, is_turn_check_due);
  }
  launch(created);
}

void pass_on_inheritance(FiberState& child) {
  const Waiter* parent = FiberState::current();
  if (Worker::current() == nullptr) parent = ThreadWaiter::current_if_any();
  if (parent != nullptr && parent->inheritance) child.inheritance = parent->inheritance;
}

// A thread's lock that the hooks know of could be wanted by the next fiber.
void end_long_turn_of_spawner() {
  FiberState* spawner = FiberState::current();
  if (simulation == nullptr && spawner != nullptr && spawner->locks_held == 0 &&
      spawner->host().is_in_spawn_loop()) {
    spawner->yield_after_long_turn();
  }
}

void check_spawn_target(const Executor& executor) {
  refuse_in_simulation("spawning on another runtime", executor.owner());
}

}  // namespace fiberio::detail
