#pragma once

#include <array>
#include <cstdint>

#include <fiberio/schedulers/delay_histogram.h>
#include <fiberio/schedulers/detail/relaxed.h>
#include <fiberio/schedulers/time_point.h>

namespace fiberio::detail {

// One worker's part in measuring the delay from ready to running: it chooses which of the wakeups
// that the worker makes are timed, and records the delays of the fibers that the worker takes.
//
// Timing one costs two readings of the clock, several times a switch. So the gap between samples
// doubles while they come quickly, and halves while they do not.
class DelaySampler {
 public:
  // What travels with a timed fiber. The time wraps after 73 minutes.
  struct Sample {
    std::uint32_t microseconds = 0;
    std::uint16_t weight = 0;  // How many wakeups it stands for; zero if there is no sample.
  };

  static Sample lone_sample() { return at(TimePoint::clock::now(), 1); }

  // Counts a wakeup. If is_due holds afterwards, take must follow.
  void count() { --countdown_; }
  [[nodiscard]] bool is_due() const { return countdown_ <= 0; }
  [[nodiscard]] bool is_next_due() const { return countdown_ <= 1; }
  Sample take();
  // After a sleep, wakeups may be rare.
  void restart() { countdown_ = gap_ = 1; }

  void record(Sample sample);
  [[nodiscard]] DelayHistogram histogram() const;  // Any thread.

 private:
  static Sample at(TimePoint time, int weight);

  int countdown_ = 1;
  int gap_ = 1;
  TimePoint last_sample_;
  std::array<Relaxed<std::uint64_t>, DelayHistogram::kBounds.size() + 1> counts_;
  Relaxed<std::chrono::duration<double>> sum_;
};

}  // namespace fiberio::detail
