#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include <fiberio/schedulers/detail/relaxed.h>

namespace fiberio::detail {

// What any thread may read about one worker, in constant time and without disturbing it. Nothing
// here carries data, so it is all relaxed.
class WorkerStatus {
 public:
  // The dispatcher explains these.
  enum class State : std::uint8_t { running, searching, sleeping, away };

  // The fibers whose home the worker is. Those that are waiting also count as started.
  enum Fibers : std::uint8_t { unstarted, started, waiting };

  // The worker keeps a tally of its own with plain stores, so only other threads pay for sharing.
  void count(Fibers kind, int change, bool is_own_thread) {
    if (is_own_thread) [[likely]] {
      own_[kind] += change;
    } else {
      others_[kind].count.fetch_add(change, std::memory_order_relaxed);
    }
  }
  // The two tallies are not read at one instant, so a busy worker's sum may be a little off.
  [[nodiscard]] std::int64_t fibers(Fibers kind) const {
    return own_[kind] + others_[kind].count.load(std::memory_order_relaxed);
  }

 private:
  struct alignas(64) SharedTally {
    std::atomic<std::int64_t> count = 0;
  };

  std::array<Relaxed<std::int64_t>, 3> own_;
  std::array<SharedTally, 3> others_;

 public:
  alignas(64) std::atomic<State> state = State::running;
  Relaxed<bool> is_absent;  // Whether its borrowed thread is doing something else.
  Relaxed<bool> is_stuck;   // Written by the Monitor alone.
};

}  // namespace fiberio::detail
