#include <algorithm>
#include <deque>
#include <functional>
#include <iterator>
#include <span>
#include <vector>

#include <absl/base/thread_annotations.h>

#include <fiberio/runtime/post.h>
#include <fiberio/runtime/this_fiber.h>
#include <fiberio/runtime/timeout.h>

#include "runtime/launcher.h"

namespace fiberio {
namespace detail {
namespace {

using Function = Callback<void()>;

// One worker's posted functions. Whoever finds it idle launches the pump, a fiber that gives each
// function a fiber of its own. Pinned fibers start in arrival order, so the functions do too.
class Mailbox final : Launcher {
 public:
  explicit Mailbox(Worker& worker) : Launcher(worker, CallbackNames::get().post, -1, true) {}

  void add(std::span<Function> functions) {
    SpinGuard guard(lock_);
    waiting_.insert(waiting_.end(), std::move_iterator(functions.begin()),
                    std::move_iterator(functions.end()));
    const bool was_idle = !std::exchange(pumping_, true);
    // The hold starts under the lock, since another poster may return and drain before the launch.
    if (was_idle) RuntimeState::of(home()).registry().hold();
    guard.unlock();
    if (was_idle) launch();
  }

 private:
  // Bounds the stacks that are reserved for functions which have not started.
  static constexpr int kSpawnsPerTurn = 64;

  void run() override {
    RuntimeState::of(home()).registry().release();  // From here on this fiber holds up drain.
    const Shield shield;
    SpawnOptions options = {.worker = home().index()};
    for (int spawned = 0; take_waiting(); taken_.clear()) {
      for (Function& function : taken_) {
        // NOLINTNEXTLINE(bugprone-use-after-move): a failed spawn leaves it as it was.
        while (!try_spawn(RuntimeState::of(home()), &options, std::move(function),
                          &CallbackNames::get().post)) {
          this_fiber::sleep_for(kSpawnRetryDelay).IgnoreError();
        }
        if (++spawned % kSpawnsPerTurn == 0) this_fiber::yield();
      }
    }
  }

  // Returns false, and lets the next poster launch a new pump, if no function is waiting.
  bool take_waiting() {
    constexpr std::size_t kMostKept = 1024;
    if (taken_.capacity() > kMostKept) taken_.shrink_to_fit();
    const SpinGuard guard(lock_);
    taken_.swap(waiting_);
    pumping_ = !taken_.empty();
    return pumping_;
  }

  std::vector<Function> taken_;  // Only the pump uses this.
  SpinLock lock_;
  bool pumping_ ABSL_GUARDED_BY(lock_) = false;
  std::vector<Function> waiting_ ABSL_GUARDED_BY(lock_);
};

struct Mailboxes final : Service {
  static constexpr Kind kKind = Kind::posts;

  explicit Mailboxes(RuntimeState& runtime) {
    for (int index = 0; index < runtime.worker_count(); ++index) {
      by_worker.emplace_back(runtime.worker(index));
    }
  }

  std::deque<Mailbox> by_worker;
};

absl::Status post_all(Runtime& runtime, int worker, std::span<Function> functions) {
  const SimulationPoints points;
  RuntimeState& state = RuntimeState::of(runtime);
  if (!state.has_worker(worker)) {
    return absl::InvalidArgumentError("post: " + state.describe_bad_worker(worker));
  }
  if (std::ranges::any_of(functions, std::logical_not())) {
    return absl::InvalidArgumentError("post: a function is empty");
  }
  if (simulation != nullptr) [[unlikely]] {
    refuse_in_simulation("posting to another runtime", runtime);
    for (Function& function : functions) function = on_this_host(std::move(function));
  }
  if (!functions.empty()) state.service<Mailboxes>().by_worker[worker].add(functions);
  return absl::OkStatus();
}

}  // namespace
}  // namespace detail

absl::Status post(Runtime& runtime, int worker, Callback<void()> function) {
  return detail::post_all(runtime, worker, {&function, 1});
}

absl::Status post_batch(Runtime& runtime, int worker, std::vector<Callback<void()>> functions) {
  return detail::post_all(runtime, worker, functions);
}

}  // namespace fiberio
