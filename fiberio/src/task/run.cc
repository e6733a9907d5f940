// A fiber's life on its own stack: it runs its task, and then hands the worker on.

#include "task/run.h"

#include <cstdio>

#include <absl/strings/str_cat.h>

#include "base/words.h"
#include "task/executor.h"

namespace fiberio::detail {
namespace {

// Terminates inside a handler, so that the program's terminate handler sees the exception.
[[noreturn, gnu::cold, gnu::noinline]] void terminate_with(const std::exception_ptr& exception,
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

[[gnu::cold, gnu::noinline]] void keep_exception(FiberState& fiber) {
  fiber.exception = std::current_exception();
  // Whatever a simulated host throws after its crash is the crash's doing.
  fiber.exception_is_interruption |= simulation != nullptr && simulation->process().has_crashed();
}

[[gnu::always_inline]] inline void run_task(FiberState& fiber) noexcept {
  try {
    fiber.task->run();
  } catch (const absl::BadStatusOrAccess& error) {
    fiber.exception_is_interruption = fiber.explains(error.status());
    if (!fiber.exception_is_interruption || !fiber.task->fail_with(error.status())) {
      keep_exception(fiber);
    }
  } catch (...) {
    keep_exception(fiber);
  }
}

// After this the fiber must not wait.
[[gnu::always_inline]] inline void wind_up(FiberState& fiber) {
  if (fiber.has_locals() || *fiber.alarm) [[unlikely]] {
    fiber.destroy_locals();
    fiber.alarm->reset();
  }
}

// What is left to do once a fiber has finished, and its record may be gone.
struct Finished {
  Worker* host;
  Waiter* lender;  // If it falls to the worker to wake it.
};

[[gnu::noinline, gnu::flatten]] Finished finish_detached(FiberState& fiber) noexcept {
  fiber.lock().wait_until_unlocked();
  discard_outcome(fiber);  // A destructor may wait, so the fiber is still registered.
  wind_up(fiber);
  Worker& host = fiber.host();
  host.disown_running();
  Registry& registry = Executor::of(fiber).registry();
  Registry::Shard& shard = registry.shards()[fiber.shard];
  SpinGuard listed(shard.lock);
  const bool was_last = registry.remove(shard, fiber);
  listed.unlock();
  fiber.destroy(&host);
  if (was_last) registry.wake_drainers();
  return {&host, nullptr};
}

// Takes over the two locks, so that the usual finish needs no list of waiters to wake.
[[gnu::noinline]] void unlock_and_wake(FiberState& fiber, Registry::Shard& shard,
                                       bool was_last) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  Registry& registry = Executor::of(fiber).registry();
  WakeList joiners;
  fiber.joiners.choose_all(joiners);
  fiber.lock().unlock();
  shard.lock.unlock();
  if (was_last) registry.wake_drainers();
}

// Leaves the record to its handle, unless that has been detached.
[[gnu::always_inline]] inline Finished finish(FiberState& fiber) noexcept
    ABSL_NO_THREAD_SAFETY_ANALYSIS {
  wind_up(fiber);
  if (fiber.is_detached.load(std::memory_order_acquire)) return finish_detached(fiber);
  Registry& registry = Executor::of(fiber).registry();
  Registry::Shard& shard = registry.shards()[fiber.shard];
  shard.lock.lock();
  fiber.lock().lock();
  if (fiber.is_detached.load(std::memory_order_relaxed)) [[unlikely]] {
    fiber.lock().unlock();
    shard.lock.unlock();
    return finish_detached(fiber);
  }
  Finished finished = {&fiber.host(), fiber.lender};
  finished.host->disown_running();
  tsan_release(&fiber.is_finished);
  fiber.is_finished.store(true, std::memory_order_release);
  if (finished.lender != nullptr && !finished.lender->wait_word().claim())
    finished.lender = nullptr;
  if (const bool was_last = registry.remove(shard, fiber); was_last || !fiber.joiners.empty()) {
    unlock_and_wake(fiber, shard, was_last);
  } else {
    fiber.lock().unlock();
    shard.lock.unlock();
  }
  if (finished.lender != nullptr && !finished.lender->wait_word().deliver())
    finished.lender = nullptr;
  return finished;
}

// Runs one fiber after another on this stack. A new fiber that follows a finished one takes the
// stack over with no switch. Otherwise this frame stays suspended in the free stack until its next
// fiber comes, unless a sanitizer needs to see the flow end. No local needs destroying at that
// point, so a free stack can be released with the frame in it.
[[gnu::always_inline]] inline Departure run_fibers(Arrival arrival, bool stays_suspended) {
  auto* host = static_cast<Worker*>(arrival.data);
  Placeholder idle;
  std::optional<WaitAlarm> alarm;
  const StackClass& stack_class = *host->running()->stack_class;
  Stack stack = host->running()->stack;
  if (stays_suspended) stack.leftover = &idle;
  for (;;) {
    auto& fiber = static_cast<FiberState&>(*host->running());
    fiber.alarm = &alarm;
    host->reset_float_mode();
    run_task(fiber);
    const Finished finished = finish(fiber);
    host = finished.host;
    Context* next = host->find_successor(finished.lender);
    if (next != nullptr && host->start_in_place(*next, stack_class, stack)) continue;
    const Departure departure = host->leave_finished(next, stack_class, stack);
    if (!stays_suspended) return departure;
    arrival = jump(departure);
    Switcher::arrive(arrival);
    host = static_cast<Worker*>(arrival.data);
  }
}

[[gnu::noinline]] Departure fiber_main(Arrival arrival) {
  Switcher::announced_arrival(arrival);
  return reports_to_tsan() || has_sanitizer() ? run_fibers(arrival, false)
                                              : run_fibers(arrival, true);
}

}  // namespace

EntryPoint fiber_entry() { return EntryPoint::of<fiber_main>(); }

void discard_outcome(FiberState& fiber) {
  if (fiber.exception) [[unlikely]] {
    if (!fiber.exception_is_interruption) terminate_with(fiber.exception, fiber.name());
    fiber.exception = nullptr;
  }
  if (fiber.task->result_has_destructor) fiber.task->discard_result();
}

}  // namespace fiberio::detail
