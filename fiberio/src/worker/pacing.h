#pragma once

#include <chrono>
#include <cstdint>
#include <utility>

#include <fiberio/runtime/clock.h>
#include <fiberio/schedulers/detail/relaxed.h>

#include "base/cycles.h"
#include "base/simulation.h"

namespace fiberio::detail {

// Tells a busy worker when to poll its reactor and timers: at the first switch after a period.
//
// Each switch glances at the processor's cycle counter, and reads the clock if some microseconds
// have passed. Even that would double the cost of the shortest turns. So while turns are that
// short the pacer strides, and looks only every so many switches. The next turn may then be long,
// which the Monitor allows for by calling hurry each millisecond.
class PollPacer {
 public:
  // With no monitor to hurry it, the stride stays so short that it needs none.
  explicit PollPacer(bool is_monitored) : longest_stride_(is_monitored ? 64 : 3) {}

  // Call tick once for each switch. If it is false, ask is_due_after_tick.
  bool tick() { return (switches_ += 1) < next_look_; }
  bool is_due_after_tick() {
    if (switches_ < next_look_) return false;
    next_look_ = switches_ + stride_;
    return is_due_now();
  }
  bool is_due_now() {
    if (const std::uint64_t count = read_cycles();
        count - cycles_at_reading_ >= kCyclesPerReading) {
      read_clock(count);
    }
    return is_due_;
  }
  // Whether one of those has said yes since the last poll.
  [[nodiscard]] bool is_due() const { return is_due_; }

  [[nodiscard]] TimePoint last_poll() const { return last_poll_; }
  // After a tick, this is within a few milliseconds of the present, and usually much closer.
  [[nodiscard]] TimePoint last_reading() const { return last_reading_; }
  // A simulation gives its virtual time here, since the pacer reads no clock in one.
  void set_reading(TimePoint time) { last_reading_ = time; }
  // Any thread may call these. hurry has the next switch look, unless a look is under way.
  [[nodiscard]] std::uint64_t switches() const { return switches_; }
  [[nodiscard]] bool strides() const { return stride_ > 1; }
  void hurry() { next_look_ = 0; }

  void polled(TimePoint time, bool found_any) {
    if (is_due_) {
      const auto turns = static_cast<std::int64_t>(switches_ - switches_at_poll_);
      set_stride(time - last_poll_ < turns * kShortTurn ? longest_stride_ : 1);
    }
    switches_at_poll_ = switches_;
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
    is_due_ = false;
    set_stride(1);
  }

  static constexpr std::chrono::microseconds kLongestTurn{1500};

 private:
  static constexpr std::chrono::microseconds kPollPeriod{100};
  static constexpr std::chrono::nanoseconds kShortTurn{1000};
  static constexpr std::uint64_t kCyclesPerReading = 16384;

  [[gnu::noinline]] void read_clock(std::uint64_t count) {
    cycles_at_reading_ = count;
    // A simulation needs no polls, and real time must not change its course.
    if (simulation != nullptr) return;
    last_reading_ = now();
    is_due_ |= last_reading_ - last_poll_ >= kPollPeriod;
  }

  void set_stride(int stride) {
    stride_ = stride;
    next_look_ = switches_ + stride;
  }

  Relaxed<std::uint64_t> switches_;
  Relaxed<std::uint64_t> next_look_;
  std::uint64_t cycles_at_reading_ = 0;
  Relaxed<int> stride_ = 1;
  bool is_due_ = false;
  const int longest_stride_;
  std::uint64_t switches_at_poll_ = 0;
  TimePoint turn_start_;
  TimePoint last_reading_;
  TimePoint last_poll_;
};

}  // namespace fiberio::detail
