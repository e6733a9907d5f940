#include "hooks/tie.h"

#include <atomic>
#include <cerrno>
#include <utility>

#include "task/fiber_state.h"

namespace fiberio::detail {
namespace {

// The list only grows. An entry is published with release and read with acquire.
struct PreservedState {
  SaveThreadState save;
  const PreservedState* earlier = nullptr;
};
constinit std::atomic<const PreservedState*> latest_preserved = nullptr;

// Keeps the program's save and restore functions from waiting, and from changing errno.
class SavingState {
 public:
  explicit SavingState(FiberState& fiber) : fiber_(fiber) {}
  SavingState(const SavingState&) = delete;
  SavingState& operator=(const SavingState&) = delete;
  ~SavingState() {
    fiber_.hooks_barred = was_barred_;
    errno = callers_errno_;
  }

 private:
  FiberState& fiber_;
  const bool was_barred_ = std::exchange(fiber_.hooks_barred, true);
  const int callers_errno_ = errno;
};

}  // namespace

void add_thread_state(SaveThreadState save) {
  auto* entry = new PreservedState{.save = std::move(save)};
  while (!latest_preserved.compare_exchange_weak(entry->earlier, entry)) continue;
}

namespace hooks {

[[gnu::noinline]] Tie::Tie() noexcept {
  if (is_outermost_) {
    waiter_.set_pin(waiter_.worker());
    waiter_.set_tied(true);
  }
  FiberState* fiber = FiberState::of(waiter_);
  if (fiber == nullptr) return;
  const SavingState saving(*fiber);
  for (const PreservedState* state = latest_preserved.load(std::memory_order_acquire);
       state != nullptr; state = state->earlier) {
    saved_.push_back(state->save());
  }
}

[[gnu::noinline]] Tie::~Tie() {
  if (FiberState* fiber = FiberState::of(waiter_)) {
    const SavingState saving(*fiber);
    for (; !saved_.empty(); saved_.pop_back()) saved_.back()();
  }
  if (is_outermost_) {
    waiter_.set_pin(kNoWorker);
    waiter_.set_tied(false);
  }
}

}  // namespace hooks
}  // namespace fiberio::detail
