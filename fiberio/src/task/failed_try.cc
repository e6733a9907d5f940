#include "task/failed_try.h"

#include <cstdint>

#include "task/fiber_state.h"

namespace fiberio::detail {
namespace {

constexpr int kFailuresOfALoop = 1024;

// The failures on this thread since its worker last switched.
struct Failures {
  std::uint64_t switches = 0;
  int count = 0;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local Failures failures;

// A thread's lock that the hooks know of could be wanted by the next fiber.
bool may_switch(const FiberState* fiber) {
  return fiber != nullptr && fiber->locks_held == 0 && !fiber->hooks_barred;
}

}  // namespace

[[gnu::noinline]] bool fail_try() {
  const Worker* worker = Worker::current_on_entry();
  if (worker != nullptr && !may_switch(FiberState::running_on(worker))) return false;
  // A plain thread can keep the holder from running only if a runtime has borrowed it.
  if (worker == nullptr) worker = ThreadWaiter::current().parker.lent_to();
  if (worker == nullptr) return false;

  if (simulation != nullptr) {  // It may switch at any try, and counts each as a step.
    if (simulation->held) return false;
  } else {
    if (failures.switches != worker->switches()) failures = {.switches = worker->switches()};
    if (++failures.count < kFailuresOfALoop) return false;
    failures.count = 0;
  }
  Waiter& waiter = Waiter::current();
  waiter.is_fiber() ? waiter.yield_after_long_turn() : waiter.yield();
  return false;
}

}  // namespace fiberio::detail
