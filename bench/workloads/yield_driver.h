#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <stdexcept>
#include <vector>

#include "harness/workload.h"
#include "support/posix.h"

namespace fiberio::bench {

struct Turns {
  [[nodiscard]] bool done() const { return taken >= limit; }

  std::int64_t taken = 0;
  // So that a policy that starves the timing fiber fails, and does not hang.
  std::int64_t limit = 0;
};

// Spawns body(i) for each i from 1 to below `end`. A fiber that spawned them all would use up its
// turn, and the first would run again and again before the last existed. So several share the work.
template <class Subject>
std::vector<typename Subject::Handle> spawn_together(Subject& subject, int end, const auto& body) {
  constexpr int kBatch = 1000;
  std::vector<typename Subject::Handle> fibers;
  fibers.reserve(end);
  std::vector<typename Subject::Handle> spawners;
  for (int first = 1; first < end; first += kBatch) {
    spawners.push_back(subject.spawn([&, first] {
      for (int i = first; i < std::min(first + kBatch, end); ++i) {
        fibers.push_back(subject.spawn([&body, i] { body(i); }));
      }
    }));
  }
  for (auto& spawner : spawners) spawner.join();
  return fibers;
}

// Runs other(i, turns) in every fiber but the calling one, which yields too, and times the laps.
template <class Subject, class Other>
Figures time_turns(Subject& subject, int fibers, std::int64_t yields, const Other& other) {
  require_room_for_fibers(fibers);
  Turns turns = {.limit = 2 * yields};
  const auto run_laps = [&turns](std::int64_t laps) {
    turns.taken = 0;
    for (std::int64_t lap = 0; lap < laps; ++lap) {
      ++turns.taken;
      Subject::yield();
    }
  };

  const auto body = [&](int i) { other(i, turns); };
  auto others = spawn_together(subject, fibers, body);
  const std::int64_t laps = yields / fibers;
  run_laps(std::min<std::int64_t>(laps, 10));  // Warms up.

  const auto start = Clock::now();
  run_laps(laps);
  const double each = nanoseconds_each(Clock::now() - start, turns.taken);
  const bool took_turns = std::abs(turns.taken - yields) <= yields / 100;

  turns.limit = 0;
  for (auto& fiber : others) fiber.join();
  if (!took_turns) throw std::runtime_error("yielding fibers did not take turns");
  return {{kTime, each}};
}

// Raises the calling fiber's "inexact" flag, as nearly all floating-point code does.
inline void divide_inexactly() {
  const volatile double divisor = 3;
  [[maybe_unused]] const volatile double third = 1 / divisor;
}

// Every fiber yields from the same place.
struct YieldDriver {
  int fibers;
  bool half_divide = false;

  template <class Subject>
  Figures operator()(Subject& subject, std::int64_t yields) const {
    return time_turns(subject, fibers, yields, [this](int i, Turns& turns) {
      const bool divides = half_divide && i % 2 == 1;
      while (!turns.done()) {
        if (divides) divide_inexactly();
        ++turns.taken;
        Subject::yield();
      }
    });
  }
};

// Each fiber yields from one of four functions, one to four calls deep, and two of those functions
// divide. Neighbours differ, so the processor cannot predict one's returns from another's calls.
struct MixedYieldDriver {
  int fibers;

  template <class Subject>
  Figures operator()(Subject& subject, std::int64_t yields) const {
    static constexpr std::array kSites = {descend<Subject, 0>, descend<Subject, 1>,
                                          descend<Subject, 2>, descend<Subject, 3>};
    return time_turns(subject, fibers, yields, [](std::uint32_t i, Turns& turns) {
      const std::uint32_t kind = i * 2654435761U >> 28;  // Scatters 0 to 15.
      while (!turns.done()) kSites[kind % 4](kind / 4, turns);
    });
  }

  template <class Subject, int site>
  [[gnu::noinline]] static void descend(std::uint32_t depth, Turns& turns) {
    if (depth > 0) {
      descend<Subject, site>(depth - 1, turns);
    } else {
      if constexpr (site % 2 == 1) divide_inexactly();
      ++turns.taken;
      Subject::yield();
    }
    // Keeps the calls from becoming jumps, and the four functions from being merged.
    [[maybe_unused]] const volatile int returned_to = site;
  }
};

}  // namespace fiberio::bench
