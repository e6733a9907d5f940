// The pool wakes its threads one after another, and must still leave no call without one.

#include <atomic>
#include <latch>
#include <vector>

#include "support/behaviour.h"

namespace fiberio::test {
namespace {

// Each round's calls wait for one another. The first round starts the threads, and the later ones
// find them idle or still on their way back.
TEST(ThreadPoolTest, CallsThatComeAtOnceAllRunAtOnceEvenAmongQuickOnes) {
  constexpr int kThreads = 8;
  Runtime runtime({.workers = 1, .offload_threads = kThreads});
  std::atomic<int> finished = 0;
  const int rounds = scaled(100);
  runtime.run([&] {
    for (int round = 0; round < rounds; ++round) {
      std::latch all_running(kThreads);
      EXPECT_OK(with_scope([&](Scope& scope) {
        for (int index = 0; index < 2 * kThreads; ++index) {
          scope.spawn([&, index] {
            offload([&] {
              if ((index + round) % 2 == 0) all_running.arrive_and_wait();
              ++finished;
            });
          });
        }
      }));
    }
  });
  EXPECT_EQ(finished, rounds * 2 * kThreads);
}

}  // namespace
}  // namespace fiberio::test
