// A fiber's life on its own stack: it runs its task, and then hands the worker on.

#include "task/run.h"

#include <cstdio>

#include <absl/strings/str_cat.h>

#include "base/words.h"
#include "task/executor.h"

namespace fiberio::detail {
namespace {

// Terminates inside a handler, so that the program's terminate handler sees the exception.
[[noreturn, gnu::cold]] void terminate_with(const std::exception_ptr& exception,
                                            std::string_view fiber) {
  const std::string message = absl::StrCat("fiberio: nobody joined fiber ", in_quotes(fiber),
                                           ", which threw: ", describe(exception), "\n");
  std::fputs(message.c_str(), stderr);
  try {
    std::rethrow_exception(exception);
  } catch (...) {
    std::terminate();
  }
}

[[gnu::always_inline]] inline void run_task(FiberState& fiber) noexcept {
  try {
    fiber.task->run();
  } catch (const absl::BadStatusOrAccess& error) {
    fiber.exception_is_interruption = fiber.explains(error.status());
    if (!fiber.exception_is_interruption || !fiber.task->fail_with(error.status())) {
      fiber.exception = std::current_exception();
    }
  } catch (...) {
    fiber.exception = std::current_exception();
  }
}

// After this the fiber must not wait. Returns the worker that it has ended up on.
[[gnu::always_inline]] inline Worker& wind_up(FiberState& fiber) {
  fiber.destroy_locals();
  fiber.alarm->reset();
  return fiber.host();
}

// Leaves the record to its handle, unless that has been detached. The record may be gone on return.
[[gnu::always_inline]] inline Worker& finish(FiberState& fiber, WakeList& joiners) noexcept {
  Worker* host = &wind_up(fiber);
  Registry& registry = Executor::of(*host).registry();
  Registry::Shard& shard = registry.shards()[fiber.shard];
  bool is_owned = !fiber.is_detached.load(std::memory_order_acquire);
  bool was_last = false;
  if (is_owned) {
    const SpinGuard listed(shard.lock);
    const SpinGuard guard(fiber.lock());
    is_owned = !fiber.is_detached.load(std::memory_order_relaxed);
    if (is_owned) {
      host->disown_running();
      tsan_release(&fiber.is_finished);
      fiber.is_finished.store(true, std::memory_order_release);
      fiber.joiners.choose_all(joiners);
      was_last = registry.remove(shard, fiber);
    }
  }
  if (!is_owned) {
    fiber.lock().wait_until_unlocked();
    discard_outcome(fiber);  // A destructor may wait, so the fiber is still registered.
    host = &wind_up(fiber);
    host->disown_running();
    SpinGuard listed(shard.lock);
    was_last = registry.remove(shard, fiber);
    listed.unlock();
    fiber.destroy(host);
  }
  if (was_last) registry.wake_drainers();
  return *host;
}

// A new fiber that follows a finished one takes over its stack, so this may run many in turn.
[[gnu::noinline]] Departure fiber_main(Arrival arrival) {
  auto* host = static_cast<Worker*>(&Switcher::arrive_at_entry(arrival));
  Context* next = host->running();
  const StackClass& stack_class = *next->stack_class;
  const Stack stack = next->stack;
  std::optional<WaitAlarm> alarm;
  do {
    auto& fiber = static_cast<FiberState&>(*next);
    const Context* lender = fiber.lender;
    fiber.alarm = &alarm;
    host->reset_float_mode();
    run_task(fiber);
    WakeList joiners;
    host = &finish(fiber, joiners);
    next = host->find_successor(joiners, lender);
  } while (next != nullptr && host->start_in_place(*next, stack_class, stack));
  return host->leave_finished(next, stack_class, stack);
}

}  // namespace

EntryPoint fiber_entry() { return EntryPoint::of<fiber_main>(); }

void discard_outcome(FiberState& fiber) {
  if (fiber.exception) [[unlikely]] {
    if (!fiber.exception_is_interruption) terminate_with(fiber.exception, fiber.name());
    fiber.exception = nullptr;
  }
  fiber.task->discard_result();
}

}  // namespace fiberio::detail
