#pragma once

// Probabilistic concurrency testing (PCT), for one worker.
//
// Each fiber gets a random priority, and the highest that is ready runs. At depth - 1 steps, picked
// at random among the first `length`, the running fiber drops below all that have not. A bug that
// needs `depth` events in a certain order, among n fibers and within `length` steps, then shows
// with a chance of at least 1 / (n * length^(depth - 1)).
//
// A seed has to stand alone, so it cannot learn the program's length from earlier runs. It draws a
// depth from 1 to 4 and a length from the powers of two from 8 to 16,384.
//
// Priorities let a fiber that spins starve the rest. So after `length` steps the choice becomes a
// random walk, which is fair, and before that every sixteenth yield sends its fiber to the bottom.
// A quarter of the seeds walk from the start, which is the quickest way to shallow bugs.
//
// No choice may depend on a fiber's address, which differs between runs.

#include <cstdint>
#include <vector>

#include <fiberio/schedulers/runnable.h>

#include "simulation/random.h"

namespace fiberio::detail {

class PctPolicy {
 public:
  explicit PctPolicy(std::uint64_t seed);

  void enqueue(Runnable& fiber, bool yielded = false);
  // At least one fiber must be ready.
  Runnable* dequeue();

  [[nodiscard]] bool is_empty() const { return ready_.empty(); }
  // Whether every ready fiber is so only because it has yielded.
  [[nodiscard]] bool has_only_yielders() const { return yielders_ == ready_.size(); }

 private:
  struct Ready {
    Runnable* fiber;
    bool yielded;
  };

  static bool ranks_lower(const Ready& left, const Ready& right) {
    return left.fiber->ticket() < right.fiber->ticket();
  }
  [[nodiscard]] bool is_walking() const { return steps_ >= length_; }

  SeededRandom random_;
  std::uint64_t length_ = 0;
  std::vector<std::uint64_t> change_steps_;
  std::uint64_t walk_stride_;  // The walk looks beyond the latest arrival once in this many steps.

  std::vector<Ready> ready_;  // A heap until the walk begins. A fiber's ticket is its priority.
  std::size_t yielders_ = 0;
  std::uint64_t steps_ = 0;
  std::uint64_t yields_ = 0;
};

}  // namespace fiberio::detail
