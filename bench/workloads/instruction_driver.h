#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "harness/workload.h"
#include "support/instruction_counter.h"

namespace fiberio::bench {

// Each count includes the few instructions of the loops here.
struct InstructionDriver {
  template <class Subject>
  Figures operator()(Subject& subject, std::int64_t laps) const {
    const auto start = Clock::now();
    return {{"yield", in_a_yield(subject, laps)},
            {"round_trip", in_a_round_trip(subject, laps)},
            {"spawn", in_a_lap(laps, [&] { subject.spawn([] {}).join(); })},
            {kTime, nanoseconds_each(Clock::now() - start, laps)}};
  }

  // The fewest of many leaves out what a runtime does only now and then, such as polling. The laps
  // at full speed keep one that adapts to slow fibers from polling on every switch.
  static double in_a_lap(std::int64_t laps, const auto& lap) {
    constexpr int kLapsAtFullSpeed = 50000;
    std::int64_t fewest = std::numeric_limits<std::int64_t>::max();
    for (; laps > 0; --laps) {
      for (int i = 0; i < kLapsAtFullSpeed; ++i) lap();
      fewest = std::min(fewest, count_instructions(lap));
    }
    return static_cast<double>(fewest);
  }

  template <class Subject>
  static double in_a_yield(Subject& subject, std::int64_t laps) {
    bool done = false;
    auto partner = subject.spawn([&] {
      while (!done) Subject::yield();
    });
    const double in_two = in_a_lap(laps, [] { Subject::yield(); });
    done = true;
    partner.join();
    return in_two / 2;
  }

  template <class Subject>
  static double in_a_round_trip(Subject& subject, std::int64_t laps) {
    typename Subject::Channel there(1);
    typename Subject::Channel back(1);
    auto partner = subject.spawn([&] {
      while (const std::int64_t ball = Subject::receive(there)) Subject::send(back, ball);
    });
    const double count = in_a_lap(laps, [&] {
      Subject::send(there, 1);
      Subject::receive(back);
    });
    Subject::send(there, 0);
    partner.join();
    return count;
  }
};

}  // namespace fiberio::bench
