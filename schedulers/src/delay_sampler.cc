#include <algorithm>
#include <utility>

#include <fiberio/schedulers/detail/delay_sampler.h>

namespace fiberio::detail {

using std::chrono::microseconds;

DelaySampler::Sample DelaySampler::at(TimePoint time, int weight) {
  const auto count = std::chrono::floor<microseconds>(time.time_since_epoch()).count();
  return {static_cast<std::uint32_t>(count), static_cast<std::uint16_t>(weight)};
}

// Gaps are odd, so that two fibers that take turns are both sampled.
DelaySampler::Sample DelaySampler::take() {
  constexpr microseconds kSamplePeriod{20};
  constexpr int kLongestGap = 4095;
  const TimePoint time = TimePoint::clock::now();
  const Sample sample = at(time, gap_);
  const bool is_soon = time - std::exchange(last_sample_, time) < kSamplePeriod;
  countdown_ = gap_ = is_soon ? std::min((2 * gap_) + 1, kLongestGap) : (gap_ / 2) | 1;
  return sample;
}

void DelaySampler::record(Sample sample) {
  const microseconds delay(lone_sample().microseconds - sample.microseconds);
  const auto& bounds = DelayHistogram::kBounds;
  counts_[std::ranges::lower_bound(bounds, delay) - bounds.begin()] += sample.weight;
  sum_ += delay * sample.weight;
}

DelayHistogram DelaySampler::histogram() const {
  DelayHistogram result = {.sum = sum_};
  std::ranges::copy(counts_, result.counts.begin());
  return result;
}

}  // namespace fiberio::detail
