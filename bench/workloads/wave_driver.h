#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <vector>

#include "harness/workload.h"
#include "support/require.h"

namespace fiberio::bench {

// How much of its stack each fiber writes in the works "wave" and "wave-deep".
inline constexpr std::size_t kShallowBytes = 1024;
inline constexpr std::size_t kDeepBytes = std::size_t{16} * 1024;

// One fiber spawns a wave of others and joins it, again and again. Each of those fills a buffer on
// its stack and yields once, so they are all alive together, as the requests in a server are.
template <std::size_t bytes>
struct WaveDriver {
  static constexpr int kWarmUpWaves = 5;

  int fibers;
  int workers = 1;

  template <class Subject>
  Figures operator()(Subject& subject, std::int64_t operations) const {
    std::vector<std::int64_t> runs(fibers);
    std::vector<typename Subject::Handle> wave;
    const auto run_wave = [&](const auto& wait) {
      for (std::int64_t& count : runs) {
        wave.push_back(subject.spawn([&count, &wait] { count += hold_buffer(wait); }));
      }
      for (auto& fiber : wave) fiber.join();
      wave.clear();
    };

    // The first waves fill the pools. They also check that a wave is one, except on several
    // workers, where some fibers may end while others are still being spawned. The first is slow,
    // so its spawner may use up its turn and yield; the best of them counts.
    int alive = 0;
    int most_alive = 0;
    for (int i = 0; i < kWarmUpWaves; ++i) {
      run_wave([&] {
        if (workers == 1) most_alive = std::max(most_alive, ++alive);
        Subject::yield();
        if (workers == 1) --alive;
      });
    }
    if (workers == 1 && most_alive < fibers * 9 / 10) {
      throw std::runtime_error("a wave was not alive all together");
    }

    const std::int64_t waves = std::max<std::int64_t>(1, operations / fibers);
    const auto start = Clock::now();
    for (std::int64_t i = 0; i < waves; ++i) run_wave([] { Subject::yield(); });
    const auto elapsed = Clock::now() - start;
    require(std::ranges::count(runs, waves + kWarmUpWaves) == fibers,
            "a fiber did not run or lost its data");
    return {{kTime, nanoseconds_each(elapsed, waves * fibers)}};
  }

  // Returns 1 if both ends of the buffer survived the wait.
  static int hold_buffer(const auto& wait) {
    std::array<char, bytes> buffer;
    // Given a constant size, g++ emits `rep stos`, which is much slower than libc's memset.
    const volatile std::size_t size = bytes;
    std::memset(buffer.data(), 1, size);
    asm volatile("" : : "r"(buffer.data()) : "memory");  // Keeps every byte from being elided.
    wait();
    return buffer.front() & buffer.back();
  }
};

}  // namespace fiberio::bench
