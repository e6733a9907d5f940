#pragma once

#include <atomic>
#include <cstdint>

#include <fiberio/schedulers/detail/delay_point.h>
#include <fiberio/schedulers/detail/tsan.h>

namespace fiberio::detail {

// Decides how a wait ends, and who schedules the waiter. Each fiber and thread has one.
//
//   move       who             effect
//   open       the waiter      starts a wait; from here others may claim or nudge it
//   claim      an event        ends it; the claimer hands over its result, then calls deliver
//   cancel     a cancellation  a claim that honours shields
//   nudge      a deadline      leaves it open, and has the waiter scheduled to look at the clock
//   abandon    the waiter      ends it, having found itself interrupted
//
// Exactly one of claim, cancel and abandon succeeds. Deadlines only nudge, because a Timeout can be
// reset while the timer is on its way: the waiter alone knows whether it has run out, and if not it
// goes back to sleep without losing its place in any line.
//
// A waiter must be scheduled once for each time it suspends. A successful nudge schedules it, and
// so does a claim. When both happen, the claimer (in deliver) and the waiter (in resume) race to
// clear kNudged. If the claimer wins, the nudge's wakeup serves for both. If the waiter wins, it
// suspends again and the claimer schedules it. Either way it goes on only after the hand-over.
//
// There is no epoch. Events claim under the lock of the list that the waiter is in, and the waiter
// leaves that list before it opens another wait. A late cancel or nudge is valid for any later wait
// that it matches.
//
// Memory order. A canceller sets its flag and then reads this word; the waiter writes this word
// (open, resume) and then reads the flags and deadlines. All of these are seq_cst, so at least one
// side sees the other. The same operations carry the waiter's state to whoever schedules it, and
// deliver carries the hand-over to a waiter that is already awake.
class WaitWord {
 public:
  // How many Shields the waiter is under. A cancellation from outside them does not apply.
  using Shields = std::uint32_t;
  static constexpr Shields kUninterruptible = (1U << 29) - 1;

  // The word's lowest bits, which a debugger reads too. The count of Shields lies above them.
  static constexpr std::uint32_t kOpen = 1;
  static constexpr std::uint32_t kNudged = 2;
  static constexpr std::uint32_t kCancelled = 4;

  enum class State : std::uint8_t { open, awaiting_delivery, claimed, cancelled };

  void open(Shields shields) {
    tsan_release(this);
    word_.exchange(kOpen | (shields << kShieldShift));
  }

  [[nodiscard]] bool claim() {
    return update([](std::uint32_t word) { return word & kNudged; });
  }

  [[nodiscard]] bool cancel(Shields shields) {
    return update([](std::uint32_t word) { return (word & kNudged) | kCancelled; },
                  [=](std::uint32_t word) { return (word >> kShieldShift) <= shields; });
  }

  // On success the caller schedules the waiter.
  [[nodiscard]] bool nudge() {
    return update([](std::uint32_t word) { return word | kNudged; }, is_not_nudged);
  }

  // On failure a wakeup is on its way, and the waiter must suspend to take it.
  [[nodiscard]] bool abandon() {
    return update([](std::uint32_t) { return 0U; }, is_not_nudged);
  }

  // After claim or cancel. On true the caller schedules the waiter; on false it may be gone.
  [[nodiscard]] bool deliver() {
    delay_point();
    if (is_not_nudged(word_.load())) [[likely]] {
      return true;
    }
    tsan_release(this);
    return is_not_nudged(word_.fetch_and(~kNudged));
  }

  // Only a glance, for statistics and dumps: whether nobody has yet had the waiter scheduled.
  [[nodiscard]] bool is_waiting() const {
    return (word_.load(std::memory_order_relaxed) & (kOpen | kNudged)) == kOpen;
  }

  // For the waiter, once scheduled: whether resume would say `claimed`, and has nothing to do.
  [[nodiscard]] bool was_simply_claimed() const {
    if (word_.load() != 0) return false;
    tsan_acquire(this);
    return true;
  }

  // For the waiter, each time it has been scheduled.
  [[nodiscard]] State resume() {
    delay_point();
    std::uint32_t word = word_.load();
    if ((word & kNudged) != 0) [[unlikely]] {
      word = word_.fetch_and(~kNudged);
      if ((word & kOpen) != 0) return State::open;
      if ((word & kNudged) != 0) return State::awaiting_delivery;
    }
    tsan_acquire(this);
    return (word & kCancelled) != 0 ? State::cancelled : State::claimed;
  }

 private:
  static constexpr unsigned kShieldShift = 3;

  static bool always(std::uint32_t /*word*/) { return true; }
  static bool is_not_nudged(std::uint32_t word) { return (word & kNudged) == 0; }

  // Replaces an open word that `applies` accepts with next(word).
  template <class Next, class Applies = decltype(&always)>
  bool update(Next next, Applies applies = always) {
    std::uint32_t word = word_.load();
    while ((word & kOpen) != 0 && applies(word)) {
      delay_point();
      if (word_.compare_exchange_weak(word, next(word))) {
        tsan_acquire(this);
        return true;
      }
    }
    return false;
  }

  std::atomic<std::uint32_t> word_ = 0;
};

}  // namespace fiberio::detail
