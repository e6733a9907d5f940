#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <utility>

#include <fiberio/runtime/clock.h>
#include <fiberio/schedulers/detail/relaxed.h>

namespace fiberio::detail {

// Tells a busy worker when to poll its reactor and timers. Reading the clock costs more than a
// switch, so it is read only every so many; the fewer, the longer the fibers' turns have been.
class PollPacer {
 public:
  // Call tick once for each switch. If it is false, ask is_due_after_tick.
  bool tick() { return (switches_ += 1) < next_reading_; }
  bool is_due_after_tick() { return switches_ >= next_reading_ && is_due_by_clock(); }
  // Whether that has said yes since the last poll.
  [[nodiscard]] bool is_due() const { return is_due_; }

  [[nodiscard]] TimePoint last_poll() const { return last_poll_; }
  [[nodiscard]] std::uint64_t switches() const { return switches_; }  // Any thread.

  // Has the next switch read the clock.
  void hurry() { next_reading_ = 0; }

  void polled(TimePoint time, bool found_any) {
    last_poll_ = last_reading_ = time;
    is_due_ = false;
    // Whoever the poll has woken should not wait for a run of lent turns, so that is now too old.
    if (found_any) turn_start_ = TimePoint();
  }

  // True if the fibers that are queued can wait for one more poll.
  bool may_prolong_turn() {
    if (!is_due_ || last_reading_ - turn_start_ < kLongestTurn) return true;
    turn_start_ = last_reading_;
    return false;
  }

  // What ran before a sleep says little about what runs after it.
  void slept() {
    stride_ = std::min(stride_, kStrideAfterSleep);
    next_reading_ = switches_ + stride_;
  }

 private:
  static constexpr std::chrono::microseconds kPollPeriod{100};
  static constexpr int kLongestStride = 64;
  static constexpr std::chrono::microseconds kLongestTurn{1500};
  static constexpr int kStrideAfterSleep = 4;

  [[gnu::noinline]] bool is_due_by_clock() {
    const TimePoint time = now();
    const auto gap = time - std::exchange(last_reading_, time);
    if (gap < kPollPeriod / 4) {
      stride_ = std::min(stride_ * 2, kLongestStride);
    } else if (gap > kPollPeriod / 2) {
      stride_ = std::max(static_cast<int>(stride_ * (kPollPeriod / 2) / gap), 1);
    }
    next_reading_ = switches_ + stride_;
    is_due_ |= time - last_poll_ >= kPollPeriod;
    return is_due_;
  }

  Relaxed<std::uint64_t> switches_;
  std::uint64_t next_reading_ = 0;
  int stride_ = 1;
  bool is_due_ = false;
  TimePoint turn_start_;
  TimePoint last_reading_;
  TimePoint last_poll_;
};

}  // namespace fiberio::detail
