// Coroutine and Generator.

#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <absl/cleanup/cleanup.h>

#include "support/behaviour.h"

namespace fiberio::test {
namespace {

FIBERIO_SUITE_WITH_WORKERS(CoroutineInAFiberTest, 1, 4);

void suspend() { Coroutine::suspend(); }

void suspend_at_depth(int depth, std::string& log) {
  const absl::Cleanup note = [&] { log += std::to_string(depth); };
  depth == 0 ? suspend() : suspend_at_depth(depth - 1, log);
}

std::string current_message() {
  return what_is_thrown<std::exception>([] { throw; });
}

TEST(CoroutineTest, ItRunsOnlyWhenResumedAndSuspendsFromAnyDepthWithNoRuntime) {
  std::string log;
  Coroutine coroutine([&] {
    log += 'a';
    suspend_at_depth(2, log);
  });
  EXPECT_EQ(log, "");
  coroutine.resume();
  EXPECT_EQ(log, "a");
  EXPECT_FALSE(coroutine.done());
  Coroutine moved = std::move(coroutine);
  EXPECT_TRUE(coroutine.done());  // NOLINT(bugprone-use-after-move)
  std::thread([&] { moved.resume(); }).join();
  EXPECT_EQ(log, "a012");
  EXPECT_TRUE(moved.done());
}

TEST(CoroutineTest, SuspendReturnsToTheResumerOfTheInnermost) {
  std::string log;
  Coroutine inner([&] { suspend_at_depth(0, log); });
  Coroutine outer([&] {
    inner.resume();
    log += 'a';
    suspend();
    log += 'b';
  });
  outer.resume();
  inner.resume();
  outer.resume();
  EXPECT_EQ(log, "a0b");
}

TEST(CoroutineTest, ResumeRethrowsWhatTheBodyThrows) {
  Coroutine coroutine([] { throw std::runtime_error("boom"); });
  EXPECT_THROW(coroutine.resume(), std::runtime_error);
  EXPECT_TRUE(coroutine.done());
}

TEST(CoroutineTest, ItAndItsResumerEachKeepTheirOwnExceptionState) {
  Coroutine coroutine([] {
    EXPECT_FALSE(std::current_exception());
    try {
      const absl::Cleanup while_unwinding = [] {
        suspend();
        EXPECT_EQ(std::uncaught_exceptions(), 1);
      };
      throw std::runtime_error("inner");
    } catch (const std::exception&) {
      suspend();
      EXPECT_EQ(current_message(), "inner");
    }
  });
  try {
    throw std::runtime_error("outer");
  } catch (const std::exception&) {
    coroutine.resume();
    EXPECT_EQ(std::uncaught_exceptions(), 0);
    coroutine.resume();
    EXPECT_EQ(current_message(), "outer");
  }
  EXPECT_FALSE(std::current_exception());
  coroutine.resume();
  EXPECT_TRUE(coroutine.done());
}

TEST(CoroutineTest, DestroyingOrOverwritingASuspendedOneUnwindsItPastHandlersOfStdException) {
  std::string log;
  const auto body = [&] {
    try {
      suspend_at_depth(1, log);
    } catch (const std::exception&) {
      log += "caught";
    }
    log += "went on";
  };
  {
    Coroutine coroutine(body);
    coroutine.resume();
    coroutine = Coroutine(body);
    EXPECT_EQ(log, "01");
    coroutine.resume();
  }
  EXPECT_EQ(log, "0101");
}

TEST(CoroutineTest, ABodyMaySwallowItsUnwindingIfItThenEnds) {
  bool swallowed = false;
  Coroutine([&] {
    try {
      suspend();
    } catch (...) {
      swallowed = true;
    }
  }).resume();
  EXPECT_TRUE(swallowed);
}

TEST(CoroutineTest, AnUnstartedOneIsDestroyedWithoutRunning) {
  const auto capture = std::make_shared<int>();
  {
    const Coroutine coroutine([capture] { ADD_FAILURE() << "it ran"; });
    EXPECT_EQ(capture.use_count(), 2);
  }
  EXPECT_EQ(capture.use_count(), 1);
}

TEST(CoroutineTest, AnEmptyBodyOrABadStackSizeIsRefused) {
  EXPECT_THROW(Coroutine(nullptr), std::invalid_argument);
  EXPECT_THROW(Coroutine([] {}, 1), std::invalid_argument);
  EXPECT_THROW(Coroutine([] {}, SIZE_MAX), std::invalid_argument);
}

void its_own_guards_apply_only_while_it_runs() {
  Coroutine timed([] {
    const Timeout timeout(0s);
    suspend();
    EXPECT_TIMED_OUT(sleep_for_ever());
  });
  timed.resume();
  EXPECT_EQ(this_fiber::deadline(), TimePoint::max());
  EXPECT_OK(this_fiber::sleep_for(10us));
  timed.resume();

  Coroutine shielded([] {
    {
      const Shield shield;
      suspend();
      EXPECT_OK(this_fiber::sleep_for(10us));
      suspend();
    }
    EXPECT_TIMED_OUT(sleep_for_ever());
  });
  shielded.resume();
  const Timeout timeout(0s);
  shielded.resume();
  EXPECT_TIMED_OUT(this_fiber::check());
  shielded.resume();
  EXPECT_TRUE(timed.done() && shielded.done());
}

TEST(CoroutineTest, ItsOwnTimeoutsAndShieldsApplyOnlyWhileItRuns) {
  its_own_guards_apply_only_while_it_runs();
}

TEST_P(CoroutineInAFiberTest, ItsOwnTimeoutsAndShieldsApplyOnlyWhileItRuns) {
  runtime().run(its_own_guards_apply_only_while_it_runs);
}

TEST_P(CoroutineInAFiberTest, ItWaitsUnderTheCancellationOfWhoeverResumesIt) {
  Coroutine coroutine([] {
    const Timeout timeout(1h);
    EXPECT_CANCELLED(sleep_for_ever());
    suspend();
    EXPECT_OK(this_fiber::sleep_for(10us));
    EXPECT_OK(with_scope([](Scope& scope) { scope.spawn([] {}); }));
  });
  Fiber<> first = runtime().spawn([&] { coroutine.resume(); });
  settle();
  first.cancel();
  first.join();
  runtime().run([&] { coroutine.resume(); });
  EXPECT_TRUE(coroutine.done());
}

TEST_P(CoroutineInAFiberTest, ItWaitsAndMigratesWithItsFiberAndBothKeepTheirExceptions) {
  const auto wander = [](auto& yield) {
    try {
      throw std::runtime_error("inner");
    } catch (const std::exception&) {
      for (int round = 0;; ++round) {
        EXPECT_OK(this_fiber::sleep_for(round % 2 * 10us));
        EXPECT_OK(this_fiber::move_to(round % workers()));
        EXPECT_EQ(current_message(), "inner");
        yield(round);
      }
    }
  };
  std::vector<Fiber<>> fibers(3);
  for (Fiber<>& fiber : fibers) {
    fiber = runtime().spawn([&] {
      Generator<int> rounds(wander);
      try {
        throw std::runtime_error("outer");
      } catch (const std::exception&) {
        for (int round = 0; round < scaled(200); ++round) {
          EXPECT_EQ(rounds.next(), round);
          EXPECT_EQ(this_fiber::worker(), round % workers());
          EXPECT_EQ(current_message(), "outer");
          this_fiber::yield();
        }
      }
    });
  }
  join_all(fibers);
}

using Parcels = Generator<std::unique_ptr<int>>;

void count_up_to(int last, Parcels::Yield& yield) {
  if (last > 1) count_up_to(last - 1, yield);
  yield(std::make_unique<int>(last));
}

TEST(GeneratorTest, ItYieldsMoveOnlyValuesFromAnyDepthAndThroughAnother) {
  Parcels parcels([](auto& yield) { count_up_to(3, yield); });
  Generator<int> doubled([&](auto& yield) {
    for (const auto& parcel : parcels) yield(2 * *parcel);
  });
  std::vector<int> seen;
  for (const int value : doubled) seen.push_back(value);
  EXPECT_EQ(seen, (std::vector{2, 4, 6}));
  EXPECT_EQ(doubled.next(), std::nullopt);
}

TEST(GeneratorTest, ItIsLazySurvivesAMoveAndRethrows) {
  int made = 0;
  Generator<int> numbers([&](auto& yield) {
    yield(++made);
    suspend();
    yield(++made);
    throw std::runtime_error("boom");
  });
  EXPECT_EQ(made, 0);
  EXPECT_EQ(numbers.next(), 1);
  EXPECT_EQ(made, 1);
  Generator<int> moved = std::move(numbers);
  EXPECT_EQ(moved.next(), 2);
  EXPECT_THROW(moved.next(), std::runtime_error);
  EXPECT_EQ(moved.next(), std::nullopt);
}

TEST(GeneratorTest, OverwritingOneUnwindsItEvenIfADestructorYields) {
  bool unwound = false;
  Generator<int> numbers([&](auto& yield) {
    const absl::Cleanup last_word = [&] {
      yield(-1);
      unwound = true;
    };
    yield(1);
  });
  EXPECT_EQ(numbers.next(), 1);
  numbers = Generator<int>([](auto& yield) { yield(2); });
  EXPECT_TRUE(unwound);
  EXPECT_EQ(numbers.next(), 2);
}

void resume_in_a_fiber(void (*body)()) {
  Runtime runtime({.workers = 1});
  runtime.spawn({.name = "digger"}, [body] { Coroutine(body).resume(); }).join();
}

// Runs `misuse` in a coroutine, with that coroutine itself.
void with_itself(void (*misuse)(std::optional<Coroutine>&)) {
  std::optional<Coroutine> self;
  self.emplace([&] { misuse(self); }).resume();
}

TEST(CoroutineDeathTest, ItMayNotBeResumedWhenDoneOrRunningNorDestroyedWhileItRuns) {
  Coroutine ended([] {});
  ended.resume();
  EXPECT_DEATH(ended.resume(), "fiberio: .*done is resumed");
  EXPECT_DEATH(with_itself([](auto& self) { self->resume(); }), "fiberio: .*resumed while it runs");
  EXPECT_DEATH(with_itself([](auto& self) { self.reset(); }), "fiberio: .*destroyed while it runs");
}

TEST(CoroutineDeathTest, ASuspensionInTheWrongPlaceIsNamed) {
  const auto in_a_scope = [] { with_scope([](Scope& /*scope*/) { suspend(); }).IgnoreError(); };
  const auto in_a_pin = [] {
    const Pin pin;
    suspend();
  };
  const auto when_unwound = [] {
    try {
      suspend();
    } catch (...) {
      suspend();
    }
  };
  const auto from_another_stack = [](auto& yield) { Coroutine([&] { yield(1); }).resume(); };
  EXPECT_DEATH(suspend(), "fiberio: .*outside a coroutine");
  EXPECT_DEATH(resume_in_a_fiber(in_a_scope), "fiberio: .*suspends inside with_scope");
  EXPECT_DEATH(resume_in_a_fiber(in_a_pin), "fiberio: .*suspends inside a Pin");
  EXPECT_DEATH(Coroutine(when_unwound).resume(), "fiberio: .*suspends again");
  EXPECT_DEATH(Generator<int>(from_another_stack).next(), "fiberio: .*another stack");
}

[[gnu::noinline]] std::size_t use_stack(std::size_t pages) {
  // Unlike an array, this stays on the real stack under ASan.
  auto* page = static_cast<volatile char*>(__builtin_alloca(4096));
  page[0] = 1;
  return (pages > 1 ? use_stack(pages - 1) : 0) + page[0];
}

void overflow() { use_stack(SIZE_MAX); }

TEST(CoroutineDeathTest, AnOverflowNamesTheCoroutineItsStackSizeAndItsFiber) {
  EXPECT_DEATH(Coroutine(overflow, std::size_t{64} * 1024).resume(),
               "fiberio: .*a coroutine.* 64 KiB");
  EXPECT_DEATH(resume_in_a_fiber(overflow), "fiberio: .*a coroutine of fiber .*digger.* 1024 KiB");
}

}  // namespace
}  // namespace fiberio::test
