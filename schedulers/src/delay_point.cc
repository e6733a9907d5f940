#include <sched.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <random>

#include <fiberio/schedulers/detail/delay_point.h>

namespace fiberio::detail {
namespace {

std::uint64_t next_threads_seed() {
  static constinit std::atomic<std::uint64_t> threads = 0;
  const char* text = std::getenv("FIBERIO_DELAY_SEED");
  const std::uint64_t seed = text != nullptr ? std::strtoull(text, nullptr, 10) : 1;
  return (seed << 32) + threads.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace

// It never sleeps, since tests take a sleeping worker for one that has nothing to do.
[[gnu::noinline]] void delay_point() {
  constexpr std::uint64_t kPointsPerDelay = 64;
  thread_local std::mt19937_64 random(next_threads_seed());
  if (random() % kPointsPerDelay != 0) return;
  const std::uint64_t choice = random() % 10;
  if (choice == 0) {
    sched_yield();
    return;
  }
  // From an eighth of a microsecond to 32, which is longer than a wakeup takes.
  const auto end = std::chrono::steady_clock::now() + std::chrono::nanoseconds(64 << choice);
  while (std::chrono::steady_clock::now() < end) continue;
}

}  // namespace fiberio::detail
