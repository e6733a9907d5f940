#include "task/fiber_state.h"

#include <cstdio>

#include <absl/strings/str_cat.h>

#include <fiberio/schedulers/detail/fatal.h>

#include "base/words.h"
#include "runtime/runtime_state.h"
#include "worker/worker.h"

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

}  // namespace

inline void FiberState::run_task() {
  try {
    task_->run();
  } catch (const absl::BadStatusOrAccess& error) {
    exception_is_interruption_ = explains(error.status());
    if (!exception_is_interruption_ || !task_->fail_with(error.status())) {
      exception_ = std::current_exception();
    }
  } catch (...) {
    exception_ = std::current_exception();
  }
}

const FiberState* FiberState::run(WakeList& joiners) noexcept {
  const FiberState* lender = lender_;
  std::optional<WaitAlarm> alarm;
  alarm_ = &alarm;
  run_task();
  destroy_locals();
  alarm.reset();

  Registry& registry = host_->runtime().registry();
  bool was_last = false;
  SpinGuard listed(registry.lock_for(*this));
  SpinGuard guard(lock_);
  if (detached_) {
    guard.unlock();
    listed.unlock();
    discard_outcome();  // A destructor may wait, so the fiber is still registered.
    destroy_locals();
    alarm.reset();
    host_->disown_running();
    listed.lock();
    was_last = registry.remove(*this, worker());
    listed.unlock();
    destroy();
  } else {
    host_->disown_running();
    tsan_release(&finished_);
    finished_.store(true, std::memory_order_release);
    joiners_.choose_all(joiners);
    was_last = registry.remove(*this, worker());
    guard.unlock();
    listed.unlock();
  }
  if (was_last) registry.wake_drainers();
  return lender;
}

FiberState::Phase FiberState::phase() {
  if (!started()) return Phase::runnable;
  if (continuation_.load(std::memory_order_relaxed) == nullptr) return Phase::running;
  return wait_word().is_waiting() ? Phase::waiting : Phase::runnable;
}

int FiberState::home() const {
  const int pin = RunnableAccess::pin(*this);
  if (pin != kNoWorker) return pin;
  return started() ? worker() : shard_;
}

Outcome FiberState::wait_until_finished(Interruptible interruptible, bool lend_turn) {
  Waiter& caller = Waiter::current();
  if (&caller == this) fatal("fiber " + in_quotes(name()) + " joins itself");
  SpinGuard guard(lock_);
  if (finished_.load(std::memory_order_relaxed)) return Outcome::ok;
  WaitNode wait_node(caller);
  const bool same_runtime = RunnableAccess::dispatcher(caller) == RunnableAccess::dispatcher(*this);
  return caller.wait_in(joiners_, wait_node, guard,
                        {.awaited = Awaited::fiber("join", this),
                         .joined = lend_turn && same_runtime && !born_pinned_ ? this : nullptr},
                        interruptible);
}

void FiberState::finish_for_owner() {
  if (finished_.load(std::memory_order_acquire)) {
    tsan_acquire(&finished_);
    return;
  }
  if (Waiter::current().interruption() == Outcome::ok &&
      wait_until_finished(Interruptible::yes, true) == Outcome::ok) [[likely]] {
    return;
  }
  cancel();
  wait_until_finished(Interruptible::no, true);
}

Task& FiberState::take_result() {
  joined_.store(true, std::memory_order_relaxed);
  if (exception_) [[unlikely]] {
    std::rethrow_exception(std::exchange(exception_, nullptr));
  }
  return *task_;
}

void FiberState::detach() {
  const auto check_for_waiters = [this] {
    if (joiners_.in_use()) fatal("a Fiber is destroyed or detached while it has waiters");
  };
  if (finished_.load(std::memory_order_acquire)) {
    lock_.wait_until_unlocked();
    check_for_waiters();
  } else {
    const SpinGuard guard(lock_);
    detached_ = !finished_.load(std::memory_order_relaxed);
    check_for_waiters();
    if (detached_) return;
  }
  if (exception_) discard_outcome();
  destroy();
}

void FiberState::discard_outcome() {
  if (exception_ && !exception_is_interruption_) terminate_with(exception_, name());
  exception_ = nullptr;
  task_->discard_result();
}

void FiberState::destroy() {
  if (task_ != nullptr) std::destroy_at(task_);
  const std::size_t size = block_size_;
  this->~FiberState();
  Worker* here = Worker::current();
  BlockCache::free(here != nullptr ? &here->blocks() : nullptr, this, size);
}

}  // namespace fiberio::detail
