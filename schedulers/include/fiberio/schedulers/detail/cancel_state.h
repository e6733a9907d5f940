#pragma once

// What decides whether a wait is interrupted.
//
// Timeouts, Shields and with_scope each open a cancel scope. They nest, within one waiter and from
// a scope down into its children. A wait asks only the innermost, which answers in constant time
// however deep it lies:
//
//   A cancellation is pushed down. Each with_scope has a verdict, and whoever raises one raises
//   those below it too (see CancelGroup). Other scopes point to the nearest verdict outside them.
//
//   A deadline is looked up, so that a Timeout can be renewed without visiting anybody. Each
//   Timeout notes which of its chain had the earliest deadline when it began, and a lower bound for
//   the rest. The note holds until that one is renewed past the bound, or any is shortened; from
//   then on the chain is walked.
//
// Verdicts, deadlines and `is_shortened` are seq_cst, for the reason that WaitWord gives.

#include <algorithm>
#include <atomic>
#include <cstdint>

#include <fiberio/schedulers/detail/wait_word.h>
#include <fiberio/schedulers/time_point.h>

namespace fiberio::detail {

// It only ever rises.
enum class Verdict : std::uint8_t { none, expired, cancelled };

// A Timeout's place in the chain of those that are in force.
struct Deadline {
  explicit Deadline(TimePoint at) : time(at) {}

  // `outer_deadline` may be null.
  void nest_in(const Deadline* outer_deadline) {
    outer = outer_deadline;
    tightest = this;
    outermost = this;
    bound_of_rest = TimePoint::max();
    if (outer == nullptr) return;
    outermost = outer->outermost;
    const TimePoint own = time.load();
    const TimePoint theirs = outer->tightest->time.load();
    if (theirs <= own) tightest = outer->tightest;
    bound_of_rest = std::min(outer->bound_of_rest, std::max(own, theirs));
  }

  // The earliest in the chain.
  [[nodiscard]] TimePoint earliest() const {
    TimePoint result = tightest->time.load();
    if (outer == nullptr || (result <= bound_of_rest && !outermost->is_shortened.load())) {
      return result;
    }
    for (const Deadline* each = this; each != nullptr; each = each->outer) {
      result = std::min(result, each->time.load());
    }
    return result;
  }

  std::atomic<TimePoint> time;
  // nest_in sets these.
  const Deadline* outer;
  const Deadline* tightest;
  Deadline* outermost;
  TimePoint bound_of_rest;
  std::atomic<bool> is_shortened = false;  // In the outermost, for every chain that leads to it.
};

// What is in force inside one cancel scope.
struct CancelState {
  const std::atomic<Verdict>* verdict = nullptr;
  const Deadline* deadline = nullptr;  // Null if there is none.
  WaitWord::Shields shields = 0;       // How many enclose it, those of its ancestors included.
};

}  // namespace fiberio::detail
