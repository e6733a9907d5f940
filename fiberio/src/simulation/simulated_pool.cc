#include "simulation/simulated_pool.h"

#include <algorithm>
#include <new>

#include <fiberio/runtime/timeout.h>

#include "runtime/launcher.h"

namespace fiberio::detail {
namespace {

constexpr std::size_t kStackOfThread = std::size_t{8} << 20;

// Unlike a sleep it has no point, at which a run that has failed might throw.
void take_time(Waiter& thread, Duration time) {
  thread.open_wait(Interruptible::yes);
  thread.park({.awaited = {"make an offloaded call"}, .until = time.after(now())});
}

}  // namespace

void SimulatedPool::submit(BlockingCall& call, int max_threads) {
  static const std::string& name = *new std::string("offload");
  if (std::ssize(threads_) < max_threads) {
    SpawnOptions options = {.stack_size = kStackOfThread};
    const auto enlist = [this](FiberState& fiber) {
      process_.take_in(fiber);
      threads_.push_back(&fiber);
    };
    if (!try_spawn(
            shared_.runtime, &options, [this] { work(); }, &name, enlist) &&
        threads_.empty())
      throw std::bad_alloc();
  }
  queue_.push_back(call);
}

bool SimulatedPool::withdraw(BlockingCall& call) {
  if (!call.is_linked()) return false;
  queue_.erase(queue_.iterator_to(call));
  return true;
}

bool SimulatedPool::owns_calling_thread() const {
  return std::ranges::find(threads_, &Waiter::current()) != threads_.end();
}

void SimulatedPool::work() {
  const Shield shield;
  Waiter& thread = Waiter::current();
  while (!queue_.empty()) {
    BlockingCall& call = queue_.front();
    queue_.pop_front();
    const std::chrono::nanoseconds delay = shared_.faults.delay(shared_.longest_delay);
    const std::chrono::nanoseconds before(
        shared_.faults.jitter().below(delay.count() + std::uint64_t{1}));
    take_time(thread, before);
    shared_.points_of_calls[&thread] = 0;
    call.run();
    shared_.points_of_calls.erase(&thread);
    take_time(thread, delay - before);
    // With no switch here, an idle thread has left the pool before the caller can call again.
    const SimulationHold hold;
    call.finished.set();
  }
  std::erase(threads_, &thread);
}

}  // namespace fiberio::detail
