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
  // Call this once per switch, or else its two halves. tick is true if the second can be skipped.
  bool is_due() { return !tick() && is_due_by_clock(); }
  bool tick() { return (switches_ += 1) < next_reading_; }
  bool is_due_after_tick() { return switches_ >= next_reading_ && is_due_by_clock(); }

  [[nodiscard]] std::uint64_t switches() const { return switches_; }  // Any thread.

  // Has the next switch read the clock.
  void hurry() { next_reading_ = 0; }

  void polled(TimePoint time, bool found_any) {
    last_poll_ = last_reading_ = time;
    if (found_any) turn_start_ = TimePoint();
  }

  // Asked when a poll is due. True if the fibers that are queued can wait for one more.
  bool may_prolong_turn() {
    if (last_reading_ - turn_start_ < kLongestTurn) return true;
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
    return time - last_poll_ >= kPollPeriod;
  }

  Relaxed<std::uint64_t> switches_;
  std::uint64_t next_reading_ = 0;
  int stride_ = 1;
  TimePoint turn_start_;
  TimePoint last_reading_;
  TimePoint last_poll_;
};

// Tells a worker that has run out of fibers whether to keep looking for a moment before it sleeps.
// That pays while another thread keeps feeding it, since it saves a tickle and a trip through the
// kernel each time. Otherwise it only burns CPU, so each failure doubles the wait for another try.
class Linger {
 public:
  // A little more than it takes to wake a sleeping thread and hear back from it.
  static constexpr std::chrono::microseconds kDuration{60};

  bool is_worth_trying() { return fed_by_others_ && (skips_left_ == 0 || --skips_left_ == 0); }

  void succeeded() { skips_ = 0; }
  void failed() { skips_left_ = skips_ = std::clamp(skips_ * 2, 1, kMostSkips); }
  void woke(bool by_another_thread) { fed_by_others_ = by_another_thread; }

 private:
  static constexpr int kMostSkips = 128;

  bool fed_by_others_ = false;
  int skips_ = 0;
  int skips_left_ = 0;
};

}  // namespace fiberio::detail
