#pragma once

// Tests that hold both on the real kernel and on the simulated one. Link fiberio::testing.

#include <functional>
#include <thread>
#include <utility>

#include <fiberio/testing.h>

#include "support/behaviour.h"

namespace fiberio::test {

inline constexpr testing::NetworkFaults kLoopback = {.split = false, .longest_delay = 0s};

enum class Faults : bool { no, yes };

// Runs `test` under several seeds on a network that delivers at once and whole, as loopback does.
// With faults, it then does so again on one that delays and splits.
inline void explore_networks(Faults faults, void (*test)()) {
  const auto body = [test] {
    test();
    return absl::OkStatus();
  };
  constexpr int kSeeds = scaled(20);
  ASSERT_OK(testing::explore(kSeeds, {.network = kLoopback}, body)) << "without faults";
  if (faults == Faults::yes) {
    EXPECT_OK(testing::explore(kSeeds, body)) << "with faults";
  }
}

// Each run gets a fixture of its own, which is made and destroyed inside the simulation.
template <class Test>
void run_with_fixture() {
  Test().TestBody();
}

// Runs `body` on a plain thread, or in a simulation on a fiber. The destructor waits for its end.
class ThreadOrFiber {
 public:
  explicit ThreadOrFiber(std::function<void()> body) {
    if (is_simulated()) {
      fiber_ = spawn([own = std::move(body)] {
        const Shield shield;  // Destroying a Fiber cancels it, which nothing does to a thread.
        own();
      });
    } else {
      thread_ = std::jthread(std::move(body));
    }
  }

 private:
  Fiber<> fiber_;
  std::jthread thread_;
};

}  // namespace fiberio::test

// These stand in for TEST_P. Each also declares the test Simulated<Suite>.<Name>, which runs the
// same fixture and body on a simulation's main fiber. GetParam must not be called there.
#define TEST_ON_BOTH(Suite, Name) FIBERIO_TEST_ON_BOTH(Suite, Name, yes)
// For a test that counts on a write arriving whole, and before the next operation.
#define TEST_ON_BOTH_WITHOUT_FAULTS(Suite, Name) FIBERIO_TEST_ON_BOTH(Suite, Name, no)

#define FIBERIO_TEST_ON_BOTH(Suite, Name, faults)                              \
  class Suite##_##Name##_Test; /* TEST_P defines it. */                        \
  TEST(Simulated##Suite, Name) {                                               \
    explore_networks(Faults::faults, run_with_fixture<Suite##_##Name##_Test>); \
  }                                                                            \
  TEST_P(Suite, Name)
