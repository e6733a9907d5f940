#include <memory>
#include <stdexcept>
#include <system_error>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>

#include <fiberio/reactor/detail/process_stamp.h>
#include <fiberio/sync/blocking_pool.h>

#include "blocking/offload.h"
#include "blocking/thread_pool.h"
#include "wait/thread_role.h"
#include "wait/waiter.h"

namespace fiberio {

// What one process has of the pool. A forked child lacks the threads, and may find their mutex
// locked for good, so it never touches its parent's State.
struct BlockingPool::State {
  explicit State(int threads) : pool(threads) {}

  const detail::ProcessStamp process;
  detail::ThreadPool pool;
  std::atomic<int> callers = 0;  // It only detects misuse, so it is relaxed.
};

BlockingPool::BlockingPool(int threads) : threads_(threads) {
  if (threads < 1) {
    throw std::invalid_argument(
        absl::StrCat("a BlockingPool's threads is ", threads, "; it must be at least 1"));
  }
  state_ = new State(threads);
}

BlockingPool::~BlockingPool() {
  const State* state = state_;
  if (state->process.is_inherited()) return;
  if (state->callers.load(std::memory_order_relaxed) == 0) {
    delete state;
  } else {
    detail::destroyed_with_waiters("a BlockingPool");
  }
}

// In a forked child, the first callers race to put a new State in place.
BlockingPool::State& BlockingPool::state() {
  State* state = state_;
  if (state->process.is_inherited()) [[unlikely]] {
    auto fresh = std::make_unique<State>(threads_);
    if (state_.compare_exchange_strong(state, fresh.get())) state = fresh.release();
  }
  return *state;
}

absl::Status BlockingPool::run_erased(absl::FunctionRef<void()> call) {
  constexpr const char* kWhat = "wait for a thread of a BlockingPool";
  State& own = state();
  own.callers.fetch_add(1, std::memory_order_relaxed);
  const absl::Cleanup leave = [&own] { own.callers.fetch_sub(1, std::memory_order_relaxed); };

  if (absl::Status status = detail::cancellation_point(kWhat); !status.ok()) return status;
  if (own.pool.owns_calling_thread()) {
    const detail::BorrowedInheritance borrowed(detail::Inheritance::current());
    call();  // Queued, it might wait for the very thread that waits for it.
    return absl::OkStatus();
  }
  const detail::IoResult result = detail::offload_unless_interrupted(own.pool, call);
  return detail::to_status(result, result.error != 0 ? "start a thread for a BlockingPool" : kWhat);
}

}  // namespace fiberio
