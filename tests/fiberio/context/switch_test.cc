// What belongs to a fiber survives its switches, and does not leak into its neighbours.

#include <array>
#include <cfenv>
#include <exception>
#include <stdexcept>
#include <string>
#include <vector>

#include <absl/cleanup/cleanup.h>

#include "support/behaviour.h"

namespace fiberio::test {
namespace {

class SwitchTest : public Behaviour {
 protected:
  // Runs body(0) to body(31) side by side.
  template <class Body>
  void run_crowd(Body body) {
    std::vector<Fiber<>> fibers(32);
    for (int i = 0; i < 32; ++i) fibers[i] = runtime().spawn([&body, i] { body(i); });
    join_all(fibers);
  }
};
INSTANTIATE_TEST_SUITE_P(, SwitchTest, ::testing::ValuesIn(configs({1, 2, 8})),
                         ::testing::PrintToStringParamName());

void switch_a_few_times() {
  for (int i = 0; i < 3; ++i) {
    this_fiber::yield();
    EXPECT_OK(this_fiber::sleep_for(50us));
  }
}

TEST_P(SwitchTest, AFiberThatParksInsideCatchBlocksRethrowsItsOwnException) {
  run_crowd([](int id) {
    const auto park_and_rethrow = [id] {
      try {
        throw std::runtime_error(std::to_string(id));
      } catch (...) {
        try {
          throw std::logic_error("inner");
        } catch (...) {
          switch_a_few_times();
        }
        switch_a_few_times();
        throw;
      }
    };
    EXPECT_EQ(what_is_thrown<std::runtime_error>(park_and_rethrow), std::to_string(id));
    EXPECT_FALSE(std::current_exception());
  });
}

TEST_P(SwitchTest, AFiberThatParksWhileUnwindingCountsOnlyItsOwnException) {
  run_crowd([](int id) {
    const auto leave = [id] {
      const absl::Cleanup park = [id] {
        switch_a_few_times();
        EXPECT_EQ(std::uncaught_exceptions(), id % 2);
      };
      if (id % 2 == 1) throw std::runtime_error(std::to_string(id));
    };
    EXPECT_EQ(what_is_thrown<std::runtime_error>(leave) == std::to_string(id), id % 2 == 1);
  });
}

TEST_P(SwitchTest, ANewFiberDoesNotSeeTheExceptionThatItsJoinerIsHandling) {
  const auto join_while_handling = [](Runtime& runtime) {
    try {
      throw std::runtime_error("the joiner's");
    } catch (...) {
      runtime.run([] { EXPECT_FALSE(std::current_exception()); });
      EXPECT_TRUE(std::current_exception());
    }
  };
  runtime().run([&] { join_while_handling(runtime()); });

  RuntimeOptions with_caller = options();
  with_caller.use_caller = true;
  Runtime own(std::move(with_caller));
  join_while_handling(own);
}

double third() {
  const volatile double one = 1;
  const volatile double three = 3;
  return one / three;
}

TEST_P(SwitchTest, EachFiberKeepsItsRoundingMode) {
  run_crowd([](int id) {
    const int mode = std::array{FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO}[id % 4];
    std::fesetround(mode);
    const double before = third();
    switch_a_few_times();
    EXPECT_EQ(std::fegetround(), mode);
    EXPECT_EQ(third(), before);
  });
}

TEST_P(SwitchTest, AFinishedFibersRoundingModeDoesNotReachTheNext) {
  const double nearest = third();
  for (int i = 0; i < 10; ++i) {
    runtime().run([&] {
      EXPECT_EQ(std::fegetround(), FE_TONEAREST);
      EXPECT_EQ(third(), nearest);
      std::fesetround(FE_UPWARD);
    });
  }
}

// How many frame pointers lead from the caller to a null one, or -1 if they leave its stack.
[[gnu::noinline]] int count_frames() {
  auto* const* const first = static_cast<void* const*>(__builtin_frame_address(0));
  int count = 0;
  for (auto* const* frame = first; frame != nullptr; frame = static_cast<void* const*>(*frame)) {
    if (frame < first || frame > first + 8192 || ++count > 100) return -1;
  }
  return count;
}

TEST(FramePointerTest, AWalkEndsAtTheEntryOfAFiberAScopesChildOrACoroutine) {
  Runtime({.workers = 1}).run([] {
    for (int round = 0; round < 2; ++round) {  // The second gets stacks that have been used.
      EXPECT_GT(spawn(count_frames).join(), 2);
      EXPECT_OK(
          with_scope([](Scope& scope) { scope.spawn([] { EXPECT_GT(count_frames(), 2); }); }));
      Coroutine([] { EXPECT_GT(count_frames(), 2); }).resume();
    }
  });
}

}  // namespace
}  // namespace fiberio::test
