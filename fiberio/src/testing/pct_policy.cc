#include "testing/pct_policy.h"

#include <algorithm>
#include <utility>

namespace fiberio::detail {
namespace {

constexpr std::uint64_t kSeedsPerPureWalk = 4;
constexpr std::uint64_t kGreatestDepth = 4;
constexpr std::uint64_t kShortestLength = 8;
constexpr std::uint64_t kLengths = 12;
constexpr std::uint64_t kWalkStrides = 4;
constexpr std::uint64_t kYieldsPerDrop = 16;

// Priorities lie in three bands: as first drawn, after a change step, and after yielding.
constexpr std::uint64_t kFirstBand = std::uint64_t{1} << 63;
constexpr std::uint64_t kChangedBand = std::uint64_t{1} << 62;

}  // namespace

PctPolicy::PctPolicy(std::uint64_t seed)
    : random_(seed), walk_stride_(std::uint64_t{1} << random_.below(kWalkStrides)) {
  if (random_.one_in(kSeedsPerPureWalk)) return;
  length_ = kShortestLength << random_.below(kLengths);
  change_steps_.resize(random_.below(kGreatestDepth));
  for (std::uint64_t& step : change_steps_) step = random_.below(length_);
}

void PctPolicy::enqueue(Runnable& fiber, bool yielded) {
  if (!fiber.started()) fiber.set_ticket(kFirstBand | random_.next());
  if (yielded && ++yields_ % kYieldsPerDrop == 0) fiber.set_ticket(kChangedBand - yields_);
  yielders_ += yielded ? 1 : 0;
  ready_.push_back({.fiber = &fiber, .yielded = yielded});
  if (!is_walking()) std::ranges::push_heap(ready_, ranks_lower);
}

Runnable* PctPolicy::dequeue() {
  if (!is_walking()) {
    std::ranges::pop_heap(ready_, ranks_lower);
  } else if (random_.one_in(walk_stride_)) {
    std::swap(ready_[random_.below(ready_.size())], ready_.back());
  }
  const Ready chosen = ready_.back();
  ready_.pop_back();
  yielders_ -= chosen.yielded ? 1 : 0;

  // It still takes this step, and competes for the next with its new priority.
  if (const auto change = std::ranges::find(change_steps_, steps_++);
      change != change_steps_.end()) {
    chosen.fiber->set_ticket(kChangedBand + (change - change_steps_.begin()));
  }
  return chosen.fiber;
}

}  // namespace fiberio::detail
